# Two replicas of `ebbtide steer kubernetes`, with only the rights that it uses. Set the image before you apply this.
# For prices, make a ConfigMap `ebbtide` with a cluster.toml, and add --cluster=/etc/ebbtide/cluster.toml.
# manifest.sh writes this file from the chart.
apiVersion: v1
kind: Namespace
metadata: { name: ebbtide-system }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: ebbtide, namespace: ebbtide-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: ebbtide }
rules:
  - { apiGroups: [""], resources: [nodes, pods], verbs: [list, watch] }
  - { apiGroups: [""], resources: [namespaces], verbs: [list, watch] }
  - { apiGroups: [""], resources: [pods/binding, pods/eviction, events], verbs: [create] }
  - { apiGroups: [""], resources: [pods/status], verbs: [patch] }
  - { apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch] }
  # A claim that waits for its first pod is given a volume or a node, and a resource claim its devices.
  - { apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list, watch, patch] }
  - { apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, csistoragecapacities], verbs: [list, watch] }
  - { apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses, resourceclaims], verbs: [list, watch] }
  - { apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaims/status], verbs: [patch] }
  - { apiGroups: [scheduling.run.ai], resources: [queues, podgroups], verbs: [list, watch] }
  - { apiGroups: [scheduling.run.ai], resources: [queues/status, podgroups/status], verbs: [patch] }
  - { apiGroups: [kai.scheduler], resources: [topologies], verbs: [list, watch] }
  # KAI's webhook has a pod with a share of a GPU wait for two of these.
  - { apiGroups: [""], resources: [configmaps], verbs: [create] }
  # A pod inherits its queue, its priority and its gang from these owners.
  - { apiGroups: [apps], resources: [replicasets, deployments, statefulsets], verbs: [get] }
  - { apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get] }
  - { apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs, xgboostjobs, jaxjobs], verbs: [get] }
  - { apiGroups: [ray.io], resources: [rayclusters, rayjobs, rayservices], verbs: [get] }
  - { apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get] }
  - { apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: ebbtide }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ebbtide }
subjects: [{ kind: ServiceAccount, name: ebbtide, namespace: ebbtide-system }]
---
# The Lease and the ConfigMap have the scheduler's name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: ebbtide, namespace: ebbtide-system }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [ebbtide], verbs: [get, update] }
  - { apiGroups: [""], resources: [configmaps], verbs: [create] }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [ebbtide-memory], verbs: [get, update] }
  # Pods here reserve the GPUs that others share.
  - { apiGroups: [""], resources: [pods], verbs: [create, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: ebbtide, namespace: ebbtide-system }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: ebbtide }
subjects: [{ kind: ServiceAccount, name: ebbtide, namespace: ebbtide-system }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: ebbtide, namespace: ebbtide-system }
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: ebbtide }
  template:
    metadata:
      labels: { app.kubernetes.io/name: ebbtide }
    spec:
      serviceAccountName: ebbtide
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: scheduler
          image: ebbtide:latest
          command: [ebbtide, steer, kubernetes]
          args:
            - --scheduler-name=ebbtide
            - --reservation-image=busybox:glibc
          env:
            - { name: XDG_CACHE_HOME, value: /var/cache }
          resources: {"requests":{"cpu":"100m","memory":"128Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/ebbtide, readOnly: true }
            - { name: cache, mountPath: /var/cache }
      volumes:
        - { name: settings, configMap: { name: ebbtide, optional: true } }
        - { name: cache, emptyDir: {} }
