#!/bin/bash
# Runs a PostgreSQL server on loopback that keeps all it has in DIR. `start` prints its address.
# usage: postgres.sh DIR start [PORT] | crash | stop
set -euo pipefail
mkdir -p "${1:?usage: postgres.sh DIR start [PORT] | crash | stop}"
S=$(realpath "$1")
PATH=$PATH:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
# The server refuses to run as root.
owner=()
[ "$(id -u)" != 0 ] || { owner=(setpriv --reuid=nobody --regid=65534 --clear-groups); chown nobody "$S"; }
cd "$S"

case ${2:-} in
start)
  if [ ! -d data ]; then
    "${owner[@]}" initdb --no-sync --auth=trust --username=ebbtide data >initdb.log
    echo "${3:-15432}" >port
  fi
  "${owner[@]}" pg_ctl -s -w -D data -l server.log -o "-h 127.0.0.1 -p $(cat port) -k ''" start
  echo "postgresql://ebbtide@127.0.0.1:$(cat port)/postgres"
  ;;
crash) "${owner[@]}" pg_ctl -s -D data -m immediate stop ;;
stop) [ ! -f data/postmaster.pid ] || "${owner[@]}" pg_ctl -s -D data -m fast stop ;;
*) echo "postgres.sh: start, crash or stop?" >&2; exit 2 ;;
esac
