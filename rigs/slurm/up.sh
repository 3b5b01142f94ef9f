#!/bin/bash
# Start a one-host cluster of Slurm 22.05 or 24.11 that keeps all it has in STATE_DIR. Run as root.
# usage: up.sh STATE_DIR    then: . STATE_DIR/env.sh
# NODES=4 CPUS=4 PORT=16817  DBD=1 (MariaDB + slurmdbd; 0 for none)
# EXTRA=$'Key=value\nKey=value' adds lines to slurm.conf.
set -euo pipefail
mkdir -p "${1:?usage: up.sh STATE_DIR}"; S=$(realpath "$1"); chmod 755 "$S"
NODES=${NODES:-4} CPUS=${CPUS:-4} PORT=${PORT:-16817} DBD=${DBD:-1} H=$(hostname -s)
# NoInAddrAny binds to whatever the host name resolves to, so that has to be loopback.
case $(getent ahostsv4 "$(hostname)" | awk 'NR==1{print $1}') in 127.*) ;;
  *) echo "up.sh: the host name does not resolve to 127.x; run it under ../isolate.sh" >&2; exit 1;; esac
if compgen -G "$S/run/*.pid" >/dev/null; then echo "up.sh: pid files in $S/run; run down.sh first" >&2; exit 1; fi
mkdir -p "$S"/{etc,run,log,ctld,spool,dev}
await() { for _ in $(seq 300); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done; echo "up.sh: timed out: $*" >&2; exit 1; }
clean() { env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin SLURM_CONF="$S/etc/slurm.conf" "$@"; }
echo "export SLURM_CONF=$S/etc/slurm.conf" > "$S/env.sh"; . "$S/env.sh"

cat > "$S/etc/slurm.conf" <<E
ClusterName=demo
SlurmctldHost=$H(127.0.0.1)
SlurmctldPort=$PORT
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$S/run/munge.sock
StateSaveLocation=$S/ctld
SlurmdSpoolDir=$S/spool/%n
SlurmctldPidFile=$S/run/slurmctld.pid
SlurmdPidFile=$S/run/slurmd-%n.pid
SlurmctldLogFile=$S/log/slurmctld.log
SlurmdLogFile=$S/log/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=n[1-$NODES] NodeHostname=$H NodeAddr=127.0.0.1 Port=[$((PORT+11))-$((PORT+10+NODES))] CPUs=$CPUS RealMemory=8000 Gres=gpu:a100:2
PartitionName=batch Nodes=ALL Default=YES MaxTime=INFINITE State=UP
E
[ "$DBD" = 1 ] && cat >> "$S/etc/slurm.conf" <<E
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$((PORT+1))
AccountingStoragePass=$S/run/munge.sock
AccountingStorageTRES=gres/gpu,gres/gpu:a100
AccountingStoreFlags=job_comment
JobAcctGatherType=jobacct_gather/linux
E
printf '%s\n' "${EXTRA:-}" >> "$S/etc/slurm.conf"
# Make-believe GPUs: slurmd wants character devices, and follows links.
ln -sf /dev/null "$S/dev/gpu0"; ln -sf /dev/zero "$S/dev/gpu1"
echo "Name=gpu Type=a100 File=$S/dev/gpu[0-1]" > "$S/etc/gres.conf"
# slurmd 22.05 always loads one cgroup plugin; v1 stays idle when nothing uses it.
case $(slurmd -V) in
  *22.05*) printf 'CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n' ;;
  *) echo CgroupPlugin=disabled ;;
esac > "$S/etc/cgroup.conf"

[ -f "$S/etc/munge.key" ] || mungekey -c -k "$S/etc/munge.key"
clean munged --socket="$S/run/munge.sock" --key-file="$S/etc/munge.key" --num-threads=4 \
  --pid-file="$S/run/munged.pid" --log-file="$S/log/munged.log" --seed-file="$S/ctld/munged.seed"

if [ "$DBD" = 1 ]; then
  [ -f "$S/etc/db.pass" ] || (umask 077; od -An -N16 -tx1 /dev/urandom | tr -d ' \n' > "$S/etc/db.pass")
  PW=$(cat "$S/etc/db.pass")
  # A MariaDB that starts deletes every temporary table in its directory, even another server's.
  [ -d "$S/db" ] || mariadb-install-db --no-defaults --user=root --datadir="$S/db" --tmpdir="$S/run" --skip-test-db \
    >"$S/log/db-install.log" 2>&1
  clean setsid -f mariadbd --no-defaults --user=root --datadir="$S/db" --tmpdir="$S/run" --socket="$S/run/db.sock" \
    --bind-address=127.0.0.1 --port=$((PORT+2)) --skip-name-resolve --pid-file="$S/run/mariadbd.pid" \
    --innodb-lock-wait-timeout=900 </dev/null >"$S/log/mariadbd.log" 2>&1
  await mariadb --no-defaults -S "$S/run/db.sock" -e 'select 1'
  mariadb --no-defaults -S "$S/run/db.sock" <<<"grant all on slurm_acct_db.* to slurm@'127.0.0.1' identified by '$PW'"
  (umask 077; cat > "$S/etc/slurmdbd.conf" <<E
DbdHost=$H
DbdAddr=127.0.0.1
DbdPort=$((PORT+1))
CommunicationParameters=NoInAddrAny
SlurmUser=root
AuthInfo=socket=$S/run/munge.sock
PidFile=$S/run/slurmdbd.pid
LogFile=$S/log/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=$((PORT+2))
StorageUser=slurm
StoragePass=$PW
E
  )
  clean slurmdbd; await sacctmgr -n list cluster
fi

clean slurmctld; await scontrol ping
for i in $(seq "$NODES"); do mkdir -p "$S/spool/n$i"; clean slurmd -N "n$i"; done
ready() { [ "$(sinfo -hN -p batch -o %t | grep -cE '^(idle|mix|alloc)$')" = "$NODES" ]; }
await ready; sinfo
