# Queue, PodGroup and Topology, under the names that KAI Scheduler gives them. Skip this file if KAI's are installed.
# Fields that ebbtide does not read are kept, so that a manifest written for KAI is accepted as it is.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: queues.scheduling.run.ai }
spec:
  group: scheduling.run.ai
  scope: Cluster
  names: { kind: Queue, plural: queues }
  versions:
    - name: v2
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Parent, type: string, jsonPath: .spec.parentQueue }
        - { name: GPU quota, type: number, jsonPath: .spec.resources.gpu.quota }
        - { name: GPUs, type: string, jsonPath: .status.allocated.nvidia\.com/gpu }
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                parentQueue: { type: string }
                priority: { type: integer, format: int32, description: Who gets what quotas leave over first. 100 by default. }
                preemptMinRuntime: { type: string, description: How long its jobs are safe from its own others. }
                reclaimMinRuntime: { type: string, description: How long its jobs are safe from other queues. }
                resources:
                  type: object
                  description: In GPUs, thousandths of cores, and megabytes. A number left out is 0, and -1 is no bound.
                  properties:
                    gpu: &share
                      type: object
                      properties:
                        quota: { type: number, minimum: -1 }
                        limit: { type: number, minimum: -1 }
                        overQuotaWeight: { type: number, minimum: 0 }
                    cpu: *share
                    memory: *share
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: podgroups.scheduling.run.ai }
spec:
  group: scheduling.run.ai
  scope: Namespaced
  names: { kind: PodGroup, plural: podgroups }
  versions:
    - name: v2alpha2
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Queue, type: string, jsonPath: .spec.queue }
        - { name: Minimum, type: integer, jsonPath: .spec.minMember }
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                minMember: &minimum { type: integer, format: int32, minimum: 0, description: How many pods must start together. }
                minSubGroup: &subgroups { type: integer, format: int32, minimum: 0, description: How many of its subgroups must. }
                queue: { type: string }
                priorityClassName: { type: string }
                preemptibility: { type: string, enum: [preemptible, non-preemptible] }
                topologyConstraint: &constraint
                  type: object
                  properties:
                    topology: { type: string }
                    requiredTopologyLevel: { type: string }
                    preferredTopologyLevel: { type: string }
                subGroups:
                  type: array
                  maxItems: 4096
                  items:
                    type: object
                    required: [name]
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      name: { type: string, minLength: 1 }
                      parent: { type: string }
                      minMember: *minimum
                      minSubGroup: *subgroups
                      topologyConstraint: *constraint
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: topologies.kai.scheduler }
spec:
  group: kai.scheduler
  scope: Cluster
  names: { kind: Topology, plural: topologies }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [levels]
              properties:
                levels:
                  type: array
                  description: Labels of nodes, from the widest domain to the narrowest.
                  minItems: 1
                  maxItems: 16
                  items:
                    type: object
                    required: [nodeLabel]
                    properties:
                      nodeLabel: { type: string, minLength: 1 }
                      alias: { type: string, minLength: 1 }
