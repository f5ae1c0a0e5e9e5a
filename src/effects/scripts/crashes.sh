#!/bin/bash
# Prints the name and the last words of a component that keeps failing since the node's last boot or
# change. One or two failures are usual while the components wait for each other.
shopt -s nullglob

for unit in containerd kubelet; do
  journal=$(journalctl -q -o cat -u "$unit" --since "@$(stat -c %Y /run/rkind.stamp)" --since -1min)
  if (($(grep -c 'Failed with result' <<<"$journal") >= 5)) && ! systemctl is-active -q "$unit"; then
    echo "$unit"
    grep -v -e "$unit.service" -e '^ *-' -e '^I[0-9]' -e 'level=info' <<<"$journal" | tail -n 3
    exit
  fi
done
for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do
  logs=(/var/log/pods/kube-system_"$component-$HOSTNAME"_*/"$component"/*.log)
  ((${#logs[@]} >= 3)) || continue
  mapfile -t recent < <(find "${logs[@]}" -newer /run/rkind.stamp -mmin -1 -printf '%T@ %p\n' | sort -n)
  if ((${#recent[@]} >= 3)) && ! pgrep -x "${component::15}" >/dev/null; then
    echo "$component"
    cut -d ' ' -f 4- "${recent[-1]#* }" | grep -v -e '^ ' -e '^$' | tail -n 3
    exit
  fi
done
