{% extends "kubeadm/v1beta4/control-plane.yaml" %}
{% block role %}{% endblock %}
