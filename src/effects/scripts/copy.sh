#!/bin/bash
# Copies each volume under /cluster to or from a folder of /snapshot, with owners, links and extended attributes.
# usage: copy.sh save|restore
set -euo pipefail

# Zeros are saved as holes, which a restore skips: a young etcd's log is 120 MB of them.
if [[ $1 == save ]]; then from=/cluster to=/snapshot sparse=always; else from=/snapshot to=/cluster sparse=auto; fi
cd /cluster
printf '%s\0' * | xargs -0 -P 4 -I {} cp -aT --preserve=xattr --reflink=auto --sparse="$sparse" "$from/{}" "$to/{}"
