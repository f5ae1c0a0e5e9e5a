#!/bin/bash
# Unpacks the pod images in this container's /var, which is the cache volume, and leaves in /var/rkind:
#   layers/, blobs/   the bulk, which nodes share read-only
#   var.tar           a node's /var, with links in place of the bulk; written last
# usage: build-cache.sh WHERE_NODES_MOUNT_THE_VOLUME
set -euo pipefail
shopt -s nullglob

shared=$1/rkind
root=/var/lib/containerd
[[ ! -f /var/rkind/var.tar ]] || exit 0
mkdir -p /var/rkind/{layers,blobs}

printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >/run/containerd.toml
containerd --config /run/containerd.toml --log-level error &
daemon=$!
until [[ -S /run/containerd/containerd.sock ]]; do
  kill -0 "$daemon"
  sleep 0.02
done
# Where overlayfs does not work, nodes unpack the shared blobs with their own snapshotter.
ctr -n k8s.io images list | awk 'NR > 1 && !seen[$3]++ { print $3 }' |
  xargs -r -n 1 -P 8 ctr -n k8s.io snapshots --snapshotter overlayfs unpack >/dev/null || true
kill "$daemon"
wait "$daemon" || true

declare -A named
for layer in "$root"/io.containerd.snapshotter.v1.overlayfs/snapshots/*/fs; do
  # Snapshots are numbered by chance. Named by its listing, a layer is found again in a rebuilt cache.
  name=$(cd "$layer" && find . -type f -printf '%p %m %U %G %s %T@\n' -o -printf '%p %m %U %G %y %l\n' | LC_ALL=C sort | sha256sum)
  name=${name::32}
  # Equal layers keep a folder each, since an overlay refuses the same one twice.
  while [[ -v named[$name] ]]; do name+=+; done
  named[$name]=
  if [[ -e /var/rkind/layers/$name ]]; then rm -rf "$layer"; else mv "$layer" "/var/rkind/layers/$name"; fi
  ln -s "$shared/layers/$name" "$layer"
done
blobs=("$root"/io.containerd.content.v1.content/blobs/sha256/*)
if ((${#blobs[@]})); then
  mv -t /var/rkind/blobs "${blobs[@]}"
  ln -s -t "${blobs[0]%/*}" "${blobs[@]/#*\//$shared/blobs/}"
fi
tar -C /var --exclude ./rkind -cf /var/rkind/var.tar.new .
mv /var/rkind/var.tar.new /var/rkind/var.tar
