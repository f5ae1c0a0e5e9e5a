{% extends "kubeadm/shared/node.yaml" %}
{# This version has no `skipPhases`. #}
{% block init %}{% endblock %}
{% block join %}{% endblock %}
