#!/bin/bash
# Prints the name and the last words of a component that keeps failing since the node's last boot or
# change. One or two failures are usual while the components wait for each other.
shopt -s nullglob

# The error itself, without the usage text or the stack trace that may follow it.
last_words() {
  local text
  text=$(cat)
  { grep -E '^([EF][0-9]{4} |Error|panic:|containerd: )|"level":"(error|fatal|panic)"|level=fatal' <<<"$text" ||
    grep -v -e '^\s' -e '^$' -e '\.service' <<<"$text"; } | tail -n 2
}

since=$(stat -c %Y /run/rkind.stamp)
((since > EPOCHSECONDS - 60)) || since=$((EPOCHSECONDS - 60))
for unit in containerd kubelet; do
  journal=$(journalctl -q -o cat -u "$unit" --since "@$since")
  if (($(grep -c 'Failed with result' <<<"$journal") >= 5)); then
    echo "$unit"
    last_words <<<"$journal"
    exit
  fi
done
# Each start has a log of its own. The kubelet soon removes old ones, so the starts are noted here.
for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do
  logs=(/var/log/pods/kube-system_"$component-$HOSTNAME"_*/"$component"/*.log)
  ((${#logs[@]})) || continue
  notes=/run/rkind.starts.$component.$(stat -c %Y /run/rkind.stamp)
  stat -c '%W %n' "${logs[@]}" | awk -v since="$since" '$1 >= since' | sort -nu -o "$notes" - <(cat "$notes" 2>/dev/null)
  if (($(wc -l <"$notes") >= 3)) && ! pgrep -x "${component::15}" >/dev/null; then
    words=$(cut -d ' ' -f 4- "$(tail -n 1 "$notes" | cut -d ' ' -f 2)" | last_words)
    # On a slow host, a component gives up on another again and again, and gets through in the end.
    [[ -n $words && ! $words =~ deadline\ exceeded|timed\ out|[Tt]imeout|connection\ refused|election\ lost|being\ healthy ]] || continue
    printf '%s\n' "$component" "$words"
    exit
  fi
done
