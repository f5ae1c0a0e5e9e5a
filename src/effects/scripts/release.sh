#!/bin/bash
# Lets go of what configure.sh held back on a new cluster's node.
set -euo pipefail
cd /etc/kubernetes

if [[ -e /kind/hold-kubelet ]]; then
  rm /kind/hold-kubelet
  systemctl start kubelet
fi
for file in rkind/kube-*.yaml; do [[ ! -e $file ]] || mv "$file" manifests; done
