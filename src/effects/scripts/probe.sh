#!/bin/bash
# Prints what a node would see of the engine's kernel, as `key value` lines. It changes nothing.
# usage: probe.sh rootful|rootless

show() { [[ -r $2 ]] && echo "$1 $(<"$2")"; }

show boot-id /proc/sys/kernel/random/boot_id
show controllers /sys/fs/cgroup/cgroup.controllers
show pids /sys/fs/cgroup/pids.max || show pids /sys/fs/cgroup/pids/pids.max
show inotify-instances /proc/sys/fs/inotify/max_user_instances
show inotify-watches /proc/sys/fs/inotify/max_user_watches
users=0
while read -r _ _ count; do ((users += count)); done </proc/self/uid_map
echo "mapped-users $users"
while read -r key kib _; do [[ $key == MemAvailable: ]] && echo "memory-kib $kib"; done </proc/meminfo
df -k --output=avail / | { read -r && read -r kib && echo "disk-kib $kib"; }
[[ -d /proc/sys/net/ipv6 ]] && echo ipv6
if [[ -e /proc/net/ip_vs ]] || { [[ $1 == rootful ]] && modprobe -qn ip_vs; }; then echo ipvs; fi
if [[ $1 == rootless ]]; then
  for iptables in iptables-nft iptables-legacy; do
    unshare --net "$iptables" -t nat -A POSTROUTING -j MASQUERADE 2>/dev/null && echo nat
  done
fi
ip route | while read -r route; do echo "route $route"; done
ip -6 route 2>/dev/null | while read -r route; do echo "route $route"; done
exit 0
