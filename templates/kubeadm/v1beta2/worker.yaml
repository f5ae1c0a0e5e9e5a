{% extends "kubeadm/v1beta2/control-plane.yaml" %}
{% block role %}{% endblock %}
