#!/bin/bash
# Does at once what kindnet does within ten seconds: writes the CNI file and the routes to other nodes.
# usage: connect-pods.sh CNI_FILE_TEXT [RANGE GATEWAY]...
set -euo pipefail

file=/etc/cni/net.d/10-kindnet.conflist
if [[ ! -e $file ]]; then
  mkdir -p "${file%/*}"
  echo "${1/\"@MTU@\"/$(</sys/class/net/eth0/mtu)}" >"$file.rkind"
  mv "$file.rkind" "$file"
fi
shift
(($# == 0)) || printf 'route replace %s via %s\n' "$@" | ip -batch -
