#!/bin/bash
# Does at once what kindnet does within ten seconds: writes the CNI file and the routes to other nodes.
# usage: connect-pods.sh CNI_FILE_TEXT [RANGE GATEWAY]...
set -euo pipefail

file=/etc/cni/net.d/10-kindnet.conflist
# A new container starts from this copy, since a kubelet that finds no file looks again only after five seconds.
kept=/etc/kubernetes/rkind/${file##*/}
text=${1/\"@MTU@\"/$(</sys/class/net/eth0/mtu)}
if [[ ! -e $file || -e $kept && $(<"$kept") != "$text" ]]; then
  mkdir -p "${file%/*}"
  echo "$text" >"$file.rkind"
  mv "$file.rkind" "$file"
  echo "$text" >"$kept.new"
  mv "$kept.new" "$kept"
fi
shift
(($# == 0)) || printf 'route replace %s via %s\n' "$@" | ip -batch -
