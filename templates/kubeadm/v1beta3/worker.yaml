{% extends "kubeadm/v1beta3/control-plane.yaml" %}
{% block role %}{% endblock %}
