{{- $name := .Release.Name }}
{{- $lease := printf "%s%s" .Values.schedulerName (ternary "-planner" "" .Values.plannerOnly) -}}
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ $name }}, namespace: {{ .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: {{ $name }} }
rules:
  - { apiGroups: [""], resources: [nodes, pods], verbs: [list, watch] }
{{- if .Values.plannerOnly }}
  - { apiGroups: [""], resources: [pods], verbs: [patch] }
  - { apiGroups: [batch], resources: [jobs], verbs: [list, watch, patch] }
  - { apiGroups: [kueue.x-k8s.io], resources: [workloads, admissionchecks], verbs: [list, watch] }
  - { apiGroups: [kueue.x-k8s.io], resources: [workloads, workloads/status, admissionchecks/status], verbs: [patch] }
{{- else }}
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
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: {{ $name }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }} }
subjects: [{ kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }} }]
---
# The Lease and the ConfigMap have the scheduler's name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: {{ $name }}, namespace: {{ .Release.Namespace }} }
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $lease }}], verbs: [get, update] }
  - { apiGroups: [""], resources: [configmaps], verbs: [create] }
  - { apiGroups: [""], resources: [configmaps], resourceNames: [{{ $lease }}-memory], verbs: [get, update] }
{{- if not .Values.plannerOnly }}
  # Pods here reserve the GPUs that others share.
  - { apiGroups: [""], resources: [pods], verbs: [create, delete] }
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: {{ $name }}, namespace: {{ .Release.Namespace }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects: [{ kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }} }]
