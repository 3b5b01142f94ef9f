{{- /* Not under crds/, which Helm 4 would apply over KAI Scheduler's own. They outlive the release, as their objects must. */}}
{{- if and .Values.kaiObjects (not .Values.plannerOnly) }}
{{- range .Files.Get "objects.yaml" | splitList "\n---\n" }}
{{- $kind := fromYaml . }}
{{- $present := lookup $kind.apiVersion $kind.kind "" $kind.metadata.name }}
{{- if or (not $present) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $present) $.Release.Name) }}
{{- $_ := set $kind.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $kind }}
{{- end }}
{{- end }}
{{- end }}
