#!/bin/sh
# Thaws the cgroups inside one container. The host's freezer hierarchy is mounted at /freezer.
# usage: thaw.sh CONTAINER_ID
find /freezer -path "*${1:?}*/*/freezer.state" | while read -r state; do echo THAWED >"$state"; done
