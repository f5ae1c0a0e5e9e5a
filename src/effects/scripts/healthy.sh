#!/bin/bash
# Waits a few seconds for the node's components to answer their probes, and names one that does not.
# usage: healthy.sh kubelet|all

flag() { sed -n "s/^ *- --$2=//p" "/etc/kubernetes/manifests/$1.yaml" | tail -n 1; }

# await NAME SCHEME HOST PORT PATH
await() {
  local host=$3 client=/var/lib/kubelet/pki/kubelet-client-current.pem
  [[ $host != *:* ]] || host="[$host]"
  for _ in {1..15}; do
    curl -fsgk --noproxy '*' -m 2 --cert $client -o /dev/null "$2://$host:$4$5" && return
    sleep 0.2
  done
  echo "$1 does not answer"
  exit 1
}

port=$(sed -n 's/^healthzPort: //p' /var/lib/kubelet/config.yaml)
[[ $port == 0 ]] || await kubelet http localhost "${port:-10248}" /healthz
[[ $1 == all ]] || exit 0
await kube-apiserver https "$(flag kube-apiserver advertise-address)" "$(flag kube-apiserver secure-port)" /readyz
for component in kube-controller-manager:10257 kube-scheduler:10259; do
  name=${component%:*}
  port=$(flag "$name" secure-port)
  [[ $port == 0 ]] || await "$name" https "$(flag "$name" bind-address)" "${port:-${component#*:}}" /healthz
done
