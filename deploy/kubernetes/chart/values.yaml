# As deploy/kubernetes/image.sh builds it.
image: ebbtide:latest
replicas: 2
# What pods name as their schedulerName. To stand in for KAI Scheduler, give kai-scheduler.
schedulerName: ebbtide
# Bind no pod, and only let go of the Jobs, gated pods and Kueue workloads that wait for cheaper hours.
plannerOnly: false
# Add Queue, PodGroup, Topology and the priority classes of KAI Scheduler, where the cluster lacks them.
kaiObjects: true
# The text of a cluster file, for prices and watts. Without it, a ConfigMap `ebbtide` of your own is mounted at /etc/ebbtide.
clusterFile: ""
# Serve metrics, and the webhook that gives a container its share of a GPU, on port 7819.
serve: true
# That of the pods which reserve shared GPUs. It needs a shell.
reservationImage: busybox:glibc
extraArgs: []
extraEnv: []
resources:
  requests: { cpu: 100m, memory: 128Mi }
