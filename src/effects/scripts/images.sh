#!/bin/bash
# usage: images.sh stock [NAME ID]...    prints the digests that the node has, and each NAME that it has with that ID
#        images.sh import [NAME ID]...   imports the archive on standard input, and notes each NAME's ID
#        images.sh adopt [NAME ID]...    likewise but sooner, for an OCI layout whose digests can be trusted
set -euo pipefail
export CONTAINERD_NAMESPACE=k8s.io

import() {
  local snapshotter options=("$@")
  # The entrypoint may have chosen another snapshotter. Only the node's own platform is imported.
  snapshotter=$(sed -n 's/^ *snapshotter = "\(.*\)"/\1/p' /etc/containerd/config.toml | head -n 1)
  # From 2.0, ctr goes through a service that unpacks for overlayfs alone, unless it is told not to.
  [[ $(ctr images import --help) != *--local* ]] || options+=(--local)
  ctr images import "${options[@]}" --snapshotter "${snapshotter:-overlayfs}" -
}

# Keeps these blobs from containerd's garbage collector until the script ends. ctr cannot add to a lease,
# so the manifest of an image that the node has refers to them meanwhile.
hold() {
  local digests=("${@/#*\//sha256:}") digest references=()
  holder=$(ctr images list | awk 'NR == 2 { print $3 }')
  for digest in "${digests[@]}"; do
    references+=("containerd.io/gc.ref.content.rkind.$digest=$digest")
  done
  releases=("${references[@]/=*/=}")
  ctr content label "$holder" "${references[@]}" >/dev/null
}

clean_up() {
  rm -rf "$folder"
  [[ ! -v releases ]] || ctr content label "$holder" "${releases[@]}" >/dev/null
}

# Passing a layer through ctr costs more than unpacking it. containerd reads none that it finds in its store's folder.
adopt() {
  local blob layers size
  folder=$(mktemp -d /var/tmp/rkind.XXXXXX)
  trap clean_up EXIT
  cd "$folder"
  tar -x -b 512 --no-same-owner
  mapfile -t layers < <(find blobs/sha256 -type f -size +256k)
  ((${#layers[@]} == 0)) || hold "${layers[@]}"
  for blob in "${layers[@]}"; do
    ln "$blob" /var/lib/containerd/io.containerd.content.v1.content/blobs/sha256 2>/dev/null || true
    size=$(stat -c %s "$blob")
    ctr content ingest --expected-digest "sha256:${blob##*/}" --expected-size "$size" "rkind-$$-${blob##*/}" <"$blob"
  done
  tar -c "${layers[@]/#/--exclude=}" -- * | import
}

# A node that has just booted may not have containerd yet.
systemctl start containerd
verb=$1
shift
case $verb in
  stock) ctr content list -q ;;
  # An archive may hold images without a tag.
  import) if (($#)); then import; else import --digests; fi ;;
  adopt) adopt ;;
esac
for ((; $# > 1; )); do
  read -r _ _ digest rest < <(ctr images list "name==\"$1\"" | tail -n 1)
  # With the digest in it, the note lapses when something else moves the tag.
  note=rkind.dev/loaded=$2/$digest
  if [[ $verb != stock ]]; then
    ctr images label "$1" "$note" >/dev/null
  elif [[ $rest == *"$note"* ]]; then
    echo "$1"
  fi
  shift 2
done
