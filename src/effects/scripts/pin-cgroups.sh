#!/bin/sh
# On cgroup v1, systemd prunes the empty groups of `devices` while the kubelet makes its first pods' groups, and a pod
# that loses the race waits ten seconds. A mount point keeps the groups above it; by its name, cAdvisor ignores it.
pods=/sys/fs/cgroup/devices/kubelet.slice/kubelet-kubepods.slice
[ -d "${pods%/*}" ] && grep -qx 'cgroupDriver: systemd' /var/lib/kubelet/config.yaml || exit 0
for class in burstable besteffort; do
  pin=$pods/kubelet-kubepods-$class.slice/pin.mount
  [ -d "$pin" ] || { mkdir -p "$pin" && mount -t tmpfs -o ro pin "$pin"; }
done
