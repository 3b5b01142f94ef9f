# Two replicas of `ebbtide steer kubernetes`, with only the rights that it uses. Set the image before you apply this.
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
  - { apiGroups: [""], resources: [nodes, pods, persistentvolumeclaims, persistentvolumes], verbs: [list, watch] }
  - { apiGroups: [""], resources: [pods/binding, pods/eviction, events], verbs: [create] }
  - { apiGroups: [""], resources: [pods/status], verbs: [patch] }
  - { apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch] }
  - { apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch] }
  - { apiGroups: [scheduling.run.ai], resources: [queues, podgroups], verbs: [list, watch] }
  - { apiGroups: [kai.scheduler], resources: [topologies], verbs: [list, watch] }
  # A pod inherits its queue, its priority and its gang from these owners.
  - { apiGroups: [apps], resources: [replicasets, deployments, statefulsets], verbs: [get] }
  - { apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get] }
  - { apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, mpijobs, xgboostjobs, jaxjobs], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: ebbtide }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ebbtide }
subjects: [{ kind: ServiceAccount, name: ebbtide, namespace: ebbtide-system }]
---
# The Lease and the ConfigMap have the scheduler's name, so --scheduler-name needs a change here too.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: ebbtide, namespace: ebbtide-system }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [ebbtide], verbs: [get, update] }
  - { apiGroups: [""], resources: [configmaps], verbs: [create] }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [ebbtide-memory], verbs: [get, update] }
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
          # For prices, make a ConfigMap `ebbtide` with a cluster.toml, and add --cluster=/etc/ebbtide/cluster.toml.
          command: [ebbtide, steer, kubernetes]
          env: [{ name: XDG_CACHE_HOME, value: /var/cache }]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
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
