#!/bin/sh
# Runs a command where there is no network but loopback, and the host is called localhost. Needs root.
# usage: isolate.sh COMMAND...
# With SYSTEM=DIR, its programs are those of the system in that folder, as slurm/debian.sh makes it.
# Without a second address, the resolver finds no IPv4 configured, and Slurm cannot look itself up.
exec unshare --net --uts --mount sh -ec '
hostname localhost; ip link set lo up; ip addr add 127.0.0.2/8 dev lo
[ -z "${SYSTEM:-}" ] || mount --bind "$SYSTEM/usr" /usr
exec "$@"' sh "$@"
