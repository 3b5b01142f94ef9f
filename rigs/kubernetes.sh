#!/bin/bash
# A Kubernetes API server with its etcd, on fixed ports. Run it under isolate.sh.
# usage: kubernetes.sh DIR start | stop | stop-api | start-api | start-controllers | start-scheduler
# DIR/admin is an administrator's kubeconfig. With no kubelet, a bound pod never runs, and a deleted one stays until
# it is deleted with --force. With no controller manager, a Job or a Deployment makes no pods.
# With FOR_PODS=1, pods can reach the API server at 10.0.0.1:6443 and it can reach them. That needs the controllers.
set -euo pipefail
mkdir -p "${1:?usage: kubernetes.sh DIR ACTION}" && cd "$1"

launch() {
    setsid "$@" </dev/null >>"$1.log" 2>&1 &
    echo $! >"$1.pid"
}

# NAME SIGNAL
halt() {
    [ -f "$1.pid" ] || return 0
    pid=$(<"$1.pid")
    # The number may belong to another process by now.
    for signal in "$2" $(yes 0 | head -n 100) $(yes KILL | head -n 100); do
        [ "$(readlink "/proc/$pid/cwd")" = "$(pwd -P)" ] && kill "-$signal" "$pid" 2>/dev/null || break
        sleep 0.05
    done
    rm "$1.pid"
}

start_api() {
    # The admission plugins that are off wait for a controller manager.
    local options=(--bind-address=127.0.0.1 --disable-admission-plugins=ServiceAccount,TaintNodesByCondition)
    [ -z "${FOR_PODS:-}" ] || options=(--enable-aggregator-routing --disable-admission-plugins=TaintNodesByCondition)
    launch kube-apiserver --etcd-servers=http://127.0.0.1:2379 "${options[@]}" --secure-port=6443 --kubelet-preferred-address-types=InternalIP \
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 \
        --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=users.csv \
        --service-account-issuer=https://rig.invalid --service-account-key-file=server.key \
        --service-account-signing-key-file=server.key --authorization-mode=RBAC \
        --shutdown-watch-termination-grace-period=1s
    for _ in $(seq 240); do
        sleep 0.5
        kill -0 "$(<kube-apiserver.pid)" || break
        kubectl --kubeconfig=admin --cache-dir=cache get --raw=/readyz >/dev/null 2>&1 && return
    done
    tail -n 5 etcd.log kube-apiserver.log >&2
    exit 1
}

unlimited=(--kubeconfig=admin --secure-port=0 --leader-elect=false --kube-api-qps=5000 --kube-api-burst=10000)
case ${2:-} in
start)
    umask 077
    openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=rig -keyout server.key \
        -out server.crt -addext subjectAltName=IP:127.0.0.1,IP:10.0.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null
    openssl rand -hex 16 >token
    echo "$(<token),admin,1,system:masters" >users.csv
    configure() { kubectl --kubeconfig=admin config "$@" >/dev/null; }
    configure set-cluster rig --server=https://127.0.0.1:6443 --certificate-authority=server.crt --embed-certs
    configure set-credentials user --token="$(<token)"
    configure set-context rig --cluster=rig --user=user
    configure use-context rig
    launch etcd --data-dir=etcd --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 \
        --listen-peer-urls=http://127.0.0.1:2380
    start_api
    ;;
start-api) start_api ;;
stop-api) halt kube-apiserver TERM ;;
start-controllers)
    # Nodes without a kubelet would soon be taken for dead.
    launch kube-controller-manager "${unlimited[@]}" --controllers='*,-node-lifecycle-controller' \
        --root-ca-file=server.crt --service-account-private-key-file=server.key --flex-volume-plugin-dir=plugins
    ;;
start-scheduler) launch kube-scheduler "${unlimited[@]}" ;;
stop) for name in kube-scheduler kube-controller-manager kube-apiserver etcd; do halt $name KILL; done ;;
*) echo "kubernetes.sh: there is no such action" >&2 && exit 2 ;;
esac
