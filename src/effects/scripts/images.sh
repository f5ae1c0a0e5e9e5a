#!/bin/bash
# usage: images.sh stock [NAME ID]...    prints the digests that the node has, and each NAME that it has with that ID
#        images.sh import [NAME ID]...   imports the archive on standard input, and notes each NAME's ID
set -euo pipefail
export CONTAINERD_NAMESPACE=k8s.io

# A node that has just booted may not have containerd yet.
systemctl start containerd
verb=$1
shift
if [[ $verb == stock ]]; then
  ctr content list -q
else
  # The entrypoint may have chosen another snapshotter. Only the node's own platform is imported.
  snapshotter=$(sed -n 's/^ *snapshotter = "\(.*\)"/\1/p' /etc/containerd/config.toml | head -n 1)
  # From 2.0, ctr goes through a service that unpacks for overlayfs alone, unless it is told not to.
  [[ $(ctr images import --help) != *--local* ]] || options=(--local)
  # An archive may hold images without a tag.
  (($#)) || options+=(--digests)
  ctr images import "${options[@]}" --snapshotter "${snapshotter:-overlayfs}" -
fi
for ((; $# > 1; )); do
  read -r _ _ digest rest < <(ctr images list "name==\"$1\"" | tail -n 1)
  # With the digest in it, the note lapses when something else moves the tag.
  note=rkind.dev/loaded=$2/$digest
  if [[ $verb == import ]]; then
    ctr images label "$1" "$note" >/dev/null
  elif [[ $rest == *"$note"* ]]; then
    echo "$1"
  fi
  shift 2
done
