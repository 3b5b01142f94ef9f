#!/bin/sh
# Runs a command where there is no network but loopback, and the host is called localhost. Needs root.
# usage: isolate.sh COMMAND...
# Without a second address, the resolver finds no IPv4 configured, and Slurm cannot look itself up.
exec unshare --net --uts sh -ec 'hostname localhost; ip link set lo up; ip addr add 127.0.0.2/8 dev lo; exec "$@"' sh "$@"
