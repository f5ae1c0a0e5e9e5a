#!/bin/sh
# The command of an engine pod. usage: start.sh DOCKERD_FLAG...

# On cgroup v1, a node's systemd keeps track of its units in this hierarchy. Unless runc sees it, all nodes share one place in it.
if [ ! -e /sys/fs/cgroup/cgroup.controllers ] && [ ! -e /sys/fs/cgroup/unified ]; then
  mkdir /sys/fs/cgroup/unified && mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified
fi
# Started as `dockerd`, the image adds no listener of its own. The nodes get the pod's MTU, which an overlay lowers.
exec dockerd-entrypoint.sh dockerd --mtu="$(cat /sys/class/net/eth0/mtu)" "$@"
