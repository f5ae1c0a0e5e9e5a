#!/bin/sh
# Fills a new node's /var from the cache, then becomes the image's entrypoint.
# usage: seed.sh WHERE_THE_CACHE_IS ENTRYPOINT...
set -e
if [ ! -e /var/.seeded ]; then
  tar -C /var -xpf "$1/rkind/var.tar"
  : >/var/.seeded
fi
shift
exec "$@"
