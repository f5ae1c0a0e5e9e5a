#!/bin/bash
# Lets go of what configure.sh held back on a new cluster's node.
set -euo pipefail
cd /etc/kubernetes

if [[ -e /kind/hold-kubelet ]]; then
  rm /kind/hold-kubelet
  systemctl start kubelet
fi
if [[ -e rkind/kube-scheduler.yaml ]]; then
  mv rkind/kube-scheduler.yaml manifests
  for iptables in iptables ip6tables; do
    $iptables -w -D OUTPUT -p tcp --sport 6443 --tcp-flags RST RST -j DROP 2>/dev/null || true
  done
fi
