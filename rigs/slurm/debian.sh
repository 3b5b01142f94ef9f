#!/bin/sh
# Installs Debian 13, which has Slurm 24.11, in a folder, for SYSTEM in ../isolate.sh. Needs root and debootstrap.
# usage: debian.sh DIR
set -eu
[ -x "${1:?usage: debian.sh DIR}/usr/sbin/slurmdbd" ] ||
  debootstrap --variant=minbase --include=curl,slurmctld,slurmd,slurm-client,slurmdbd,munge,mariadb-server,procps trixie "$1"
# With Debian 13's own MariaDB client library, slurmdbd stops with "Number of columns in result set has changed".
cp -L "/usr/lib/$(uname -m)-linux-gnu/libmariadb.so.3" "$1/usr/lib/$(uname -m)-linux-gnu/"
