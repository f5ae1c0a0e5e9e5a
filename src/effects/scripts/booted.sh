#!/bin/sh
# Puts back the files that a new container lacks, and tells rkind that systemd runs.
cd /etc/kubernetes/rkind 2>/dev/null && {
  [ ! -e kubeadm.conf ] || cp kubeadm.conf /kind
  cni=10-kindnet.conflist
  [ ! -e $cni ] || [ -e /etc/cni/net.d/$cni ] || install -D -m 644 -t /etc/cni/net.d $cni
}
: >/run/rkind.stamp
echo 'rkind: booted' >/dev/console
