#!/bin/bash
# Runs a kubelet and its containerd as the node `real`, until it is told to end. It needs root and cgroups v1, and the
# network namespace of a kubernetes.sh that was started with FOR_PODS=1. Its images are busybox:glibc and DIR/*.tar.
# usage: up.sh DIR RUNTIME, where DIR is that of kubernetes.sh, and RUNTIME has Debian's containerd, runc and
# containernetworking-plugins unpacked
set -euo pipefail
here=$(realpath "$(dirname "$0")")
runtime=$(realpath -e "$2")
cd "$1"

if [ $$ != 1 ]; then
    # All that it makes is beneath this process's own cgroups, and all its processes end with the first.
    groups=()
    while IFS=: read -r _ controllers path; do
        controllers=${controllers#name=}
        groups+=("/sys/fs/cgroup/${controllers:-unified}$path/kubelet-$$")
    done </proc/self/cgroup
    trap 'kill -KILL $(pgrep -P $first) || true; wait; find "${groups[@]}" -depth -type d -delete' EXIT
    mkdir "${groups[@]}"
    (
        for group in "${groups[@]}"; do
            for limit in "$group"/cpuset.{cpus,mems}; do
                [ ! -e "$limit" ] || cat "$group/../${limit##*/}" >"$limit"
            done
            echo $BASHPID >"$group/cgroup.procs"
        done
        exec unshare --cgroup --mount --pid --fork --kill-child --mount-proc "$here/up.sh" "$PWD" "$runtime"
    ) &
    first=$!
    wait
    exit
fi

umount --recursive /sys/fs/cgroup
mount -t tmpfs none /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
    [ -n "$controllers" ] || continue
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" none "/sys/fs/cgroup/${controllers#name=}"
done </proc/self/cgroup
# The kubelet would change these for the whole machine.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
    cat "/proc/sys/$setting" >"sysctl-${setting##*/}"
    mount --bind "sysctl-${setting##*/}" "/proc/sys/$setting"
done
for folder in /run /var/lib /var/log /opt; do
    mount -t tmpfs none $folder
done
mount --make-rshared /
ip addr add 10.0.0.1/32 dev lo
PATH=$runtime/usr/bin:$runtime/usr/sbin:$PATH

mkdir -p /run/cni /run/busybox/usr/bin /var/lib/kubelet/device-plugins
echo '{"cniVersion": "0.4.0", "name": "pods", "type": "ptp",
       "ipam": {"type": "host-local", "subnet": "10.1.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}' >/run/cni/pods.conf
cat >containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "busybox:glibc"
restrict_oom_score_adj = true
cni = { bin_dir = "$runtime/usr/lib/cni", conf_dir = "/run/cni" }
END
containerd --config containerd.toml 2>containerd.log &
cp "$(command -v busybox)" /run/busybox/usr/bin
busybox --list | grep -vx busybox | xargs -I{} ln -s busybox /run/busybox/usr/bin/{}
"$here/../../deploy/kubernetes/archive.sh" /run/busybox busybox:glibc '["sleep", "86400"]' >busybox.tar
until ctr version >/dev/null 2>&1; do sleep 0.1; done
for image in *.tar; do
    ctr --namespace k8s.io images import "$image"
done

cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
failSwapOn: false
makeIPTablesUtilChains: false
evictionHard: { nodefs.available: 0% }
imageGCHighThresholdPercent: 100
resolvConf: ""
volumePluginDir: /run/plugins
END
kubelet --config kubelet.yaml --kubeconfig admin --hostname-override real --node-ip 10.0.0.1 2>kubelet.log &
"${PYTHON:-python3}" "$here/device_plugin.py" &
wait -n
