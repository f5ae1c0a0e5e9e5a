apiVersion: v2
name: rkind
description: An operator that runs Kubernetes clusters in containers, from Cluster resources
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
