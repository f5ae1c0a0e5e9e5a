#!/bin/bash
# Lets go of what configure.sh held back on a new cluster's node.
set -euo pipefail
cd /etc/kubernetes

if [[ -e /kind/hold-kubelet ]]; then
  rm /kind/hold-kubelet
  systemctl start kubelet
fi
for file in rkind/{early,standby}/*; do mv "$file" manifests 2>/dev/null || [[ ! -e $file ]]; done
