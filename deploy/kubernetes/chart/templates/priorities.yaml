{{- /* The classes that manifests for KAI Scheduler name. One that is there already stays its owner's. */}}
{{- if and .Values.kaiObjects (not .Values.plannerOnly) }}
{{- range $name, $value := dict "train" 50 "build-preemptible" 75 "build" 100 "inference" 125 }}
{{- $present := lookup "scheduling.k8s.io/v1" "PriorityClass" "" $name }}
{{- if or (not $present) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $present) $.Release.Name) }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: { name: {{ $name }} }
value: {{ $value }}
{{- end }}
{{- end }}
{{- end }}
