#!/bin/bash
# Copies each volume under /cluster to or from a folder of /snapshot, with owners, links and extended attributes.
# usage: copy.sh save|restore
set -euo pipefail

if [[ $1 == save ]]; then from=/cluster to=/snapshot; else from=/snapshot to=/cluster; fi
cd /cluster
printf '%s\0' * | xargs -0 -P 4 -I {} cp -aT --preserve=xattr --reflink=auto "$from/{}" "$to/{}"
