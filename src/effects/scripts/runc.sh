#!/bin/sh
# Stands before runc on containerd's PATH, so that the pods of a node that starts again return in less time.
PATH=${PATH#*/kind/wrappers:}
arguments=" $* "

# systemd sends each of its signals to every `runc create` that runs, which costs the square of their number.
take_a_turn() {
  bundle=${arguments#* --bundle }
  # The cluster's own pods go first, and a container that may use under a tenth of a core would hold up the rest.
  exempt='sandbox-namespace":"kube-system"|quota":"?[1-9][0-9]{0,3}[",}]'
  pod=$(sed -En "/$exempt/d"'; s/.*sandbox-uid":"([^"]*).*/\1/p' "${bundle%% *}/config.json")
  # Nor does a new pod wait for those that return.
  [ -n "$pod" ] && [ "/var/lib/kubelet/pods/$pod/plugins" -ot /run/rkind.stamp ] || return
  # One turn for every two cores. It ends with runc, and nothing waits long for one that hangs.
  exec 9>"/run/rkind.turn.$(($$ % (($(nproc) + 1) / 2)))"
  flock -w 5 9
}

case $arguments in *" --systemd-cgroup "*"create --bundle "*) take_a_turn ;; esac
# These end too soon for threads or collecting garbage to pay. Containers get none of runc's environment.
case $arguments in *" create "* | *" start "*) export GOGC=off GOMAXPROCS=1 ;; esac
exec runc "$@"
