#!/bin/bash
# Makes a node match the files that arrive as a tar archive on standard input. Safe to run again.
# usage: configure.sh control-plane|worker keep|renew start|early|standby [COMPONENT]...
# On a new cluster, a worker's kubelet and each COMPONENT wait for release.sh: `early` ones would back off from an API
# that is not up yet, and `standby` ones would take the CPU from those that lead.
set -euo pipefail
shopt -s nullglob

role=$1 certificates=$2 start=$3
cd /etc/kubernetes
# A run that outlived a killed rkind ends first.
exec 9>/run/rkind.lock
flock 9

# kubeadm ends too soon for collecting its garbage to pay. If it found systemctl, it would reload every unit, twice.
kubeadm=$(command -v kubeadm)
phase() { GOGC=off PATH='' "$kubeadm" init phase "$@" --config rkind/phases.yaml >/dev/null 9>&-; }

# Ends a component's process, so that whatever answers afterwards runs with the new files.
end() {
  local id signal=KILL
  [[ $1 != etcd ]] || signal=TERM
  for id in $(ctr -n k8s.io containers list -q \
    "labels.\"io.kubernetes.pod.name\"==$1-$HOSTNAME,labels.\"io.kubernetes.container.name\"==$1"); do
    ctr -n k8s.io tasks kill -s "$signal" "$id" 2>/dev/null || continue
    for _ in {1..100}; do
      ctr -n k8s.io tasks list | grep -q "^$id .*RUNNING" || break
      sleep 0.05
    done
  done
}

control_plane() {
  local file manifests=(manifests/*)
  local -A before
  for file in "${manifests[@]}"; do before[$file]=$(<"$file"); done
  cp -rn rkind/keys/. pki
  # These name addresses, and are read again without a restart.
  rm -f pki/apiserver.{crt,key} pki/etcd/{server,peer}.{crt,key} 2>/dev/null || true
  if [[ $certificates == renew ]]; then
    rm -f pki/{apiserver-{etcd,kubelet},front-proxy,etcd/healthcheck}-client.{crt,key} \
      {admin,super-admin,controller-manager,scheduler}.conf
  fi
  (phase etcd local && phase control-plane all) &
  phase certs all
  phase kubeconfig all --kubeconfig-dir rkind/keys/conf
  for file in rkind/keys/conf/*; do [[ -e ${file##*/} ]] || mv "$file" .; done
  wait $!
  # An API server without its etcd leaves the kubelet's calls hanging, and the kubelet starts no etcd until they end.
  [[ ! -f manifests/etcd.yaml || ${before[manifests/etcd.yaml]:-} == "$(<manifests/etcd.yaml)" ]] || before[manifests/kube-apiserver.yaml]=
  for file in "${manifests[@]}"; do
    if [[ $certificates == renew || ${before[$file]} != "$(<"$file")" ]]; then
      file=${file##*/}
      end "${file%.yaml}" &
    fi
  done
  wait
}

# The kubelet's unit does not start while this file exists.
: >/kind/hold-kubelet
tar -C / -x
rm -rf rkind/{early,standby}
cp rkind/kubeadm.conf /kind
[[ ! -f /var/lib/kubelet/config.yaml ]] || systemctl stop kubelet
ln -sf kubelet-client-rkind.pem /var/lib/kubelet/pki/kubelet-client-current.pem
mkdir -p pki
if [[ $role == control-plane ]]; then
  control_plane
  phase kubelet-start
else
  # kubeadm takes a CA without its key for a broken external one.
  rm -f pki/ca.crt
  phase kubelet-start
  cp rkind/keys/ca.crt pki
fi
rm -r rkind/keys
touch /run/rkind.stamp
for component in "${@:4}"; do mkdir -p "rkind/$start" && mv "manifests/$component.yaml" "rkind/$start"; done
if [[ $start/$role != early/worker ]]; then
  rm /kind/hold-kubelet
  systemctl start kubelet
fi
