#!/bin/sh
# Installs Debian 13, which has Slurm 24.11, in a folder, for SYSTEM in ../isolate.sh. Needs root and debootstrap.
# usage: debian.sh DIR
set -eu
[ -x "${1:?usage: debian.sh DIR}/usr/sbin/slurmdbd" ] ||
  debootstrap --variant=minbase --include=slurmctld,slurmd,slurm-client,slurmdbd,munge,mariadb-server,procps trixie "$1"
