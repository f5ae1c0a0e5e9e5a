#!/bin/sh
# Stands in for the entrypoint of docker:dind, as that behaves when its command begins with `dockerd`.
set -eu

rm -f /run/docker.pid
export container=docker
if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
  # A cgroup that has processes of its own cannot hand controllers down.
  mkdir -p /sys/fs/cgroup/init
  xargs -rn 1 </sys/fs/cgroup/cgroup.procs >/sys/fs/cgroup/init/cgroup.procs || true
  sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi
mount --make-rshared /
exec docker-init -- "$@"
