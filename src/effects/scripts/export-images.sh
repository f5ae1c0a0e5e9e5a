#!/bin/bash
# Writes the pod images of the node image that it runs in to an archive.
# usage: export-images.sh FILE
set -euo pipefail

printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >/run/containerd.toml
containerd --config /run/containerd.toml --log-level error &
until [[ -S /run/containerd/containerd.sock ]]; do
  kill -0 $!
  sleep 0.02
done
mapfile -t images < <(ctr -n k8s.io images list -q | grep -v -e '^sha256:' -e '^import-')
# From 2.0, ctr may exit before the file is whole, unless it writes it itself.
[[ $(ctr images export --help) != *--local* ]] || options=(--local)
ctr -n k8s.io images export "${options[@]}" "$1.$HOSTNAME" "${images[@]}"
mv "$1.$HOSTNAME" "$1"
