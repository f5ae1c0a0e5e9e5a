#!/bin/bash
# Succeeds once cluster DNS, reached through its Service, resolves `kubernetes.default`.
# usage: resolve.sh DNS_ADDRESS DOMAIN TRIES [API_SERVICE_ADDRESS]
export LC_ALL=C

query='\x72\x6b\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00'
for label in kubernetes default svc ${2//./ }; do
  printf -v query '%s\\x%02x%s' "$query" "${#label}" "$label"
done
# Through a file, since bash would send the packet in two at a byte that is a newline.
printf '%b' "$query"'\x00\x00\x01\x00\x01' >/run/rkind.query.$$
trap 'rm /run/rkind.query.$$' EXIT

# A single try must not mistake a busy host for a broken DNS.
if (($3 == 1)); then patience=2; else patience=0.1; fi
for ((try = 1; try <= $3; try++)); do
  if exec 3<>"/dev/udp/$1/53" && cat /run/rkind.query.$$ >&3; then
    # The fourth byte of an answer ends in its response code.
    header=$(timeout "$patience" od -An -tx1 -N4 <&3)
    [[ $header == ' 72 6b '??' '?0 ]] && exit 0
  fi 2>/dev/null
  # A connection that began before kube-proxy's rules stays untranslated for 30 s. Without its
  # entry, its next packet gets through.
  if [[ -n ${4:-} ]] && ((try % 5 == 0)); then conntrack -D -p tcp -d "$4" --state SYN_SENT >/dev/null 2>&1; fi
  ((try == $3)) || sleep 0.1
done
exit 1
