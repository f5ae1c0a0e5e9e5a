{% extends "kubeadm/shared/node.yaml" %}
