#!/bin/bash
# Lets go of what configure.sh held back on a new cluster's node.
set -euo pipefail
cd /etc/kubernetes

if [[ -e /kind/hold-kubelet ]]; then
  rm /kind/hold-kubelet
  systemctl start kubelet
fi
[[ ! -e rkind/kube-scheduler.yaml ]] || mv rkind/kube-scheduler.yaml manifests
