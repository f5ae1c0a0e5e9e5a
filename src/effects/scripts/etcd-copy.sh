#!/bin/bash
# Keeps a copy of etcd's data across an upgrade, since an older etcd refuses what a newer one has opened.
# usage: etcd-copy.sh keep|restore|drop FOLDER
set -euo pipefail
cd "$2"

# Only a new container has an etcd that is sure not to run.
is_stopped() { [[ -e /kind/hold-kubelet ]] && ! pgrep -x etcd >/dev/null; }

case $1 in
  keep) if is_stopped; then rm -rf kept kept.new && cp -a member kept.new && mv kept.new kept; fi ;;
  restore) if is_stopped && [[ -d kept ]]; then rm -rf member && mv kept member; fi ;;
  drop) rm -rf kept ;;
esac
