#!/bin/sh
# Puts back the files that a new container lacks, and tells rkind that systemd runs.
kept=/etc/kubernetes/rkind
cni=$kept/10-kindnet.conflist
[ -e /kind/kubeadm.conf ] || [ ! -e $cni ] || install -D -m 644 -t /etc/cni/net.d $cni
[ ! -e $kept/kubeadm.conf ] || cp $kept/kubeadm.conf /kind
install -D /kind/runc.sh /kind/wrappers/runc
: >/run/rkind.stamp
echo 'rkind: booted' >/dev/console
