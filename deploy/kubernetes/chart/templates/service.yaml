{{- if .Values.serve }}
{{- $name := .Release.Name }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- /* An upgrade keeps the certificate and the token, since running replicas have read them. */}}
{{- $secrets := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $secrets }}
{{- $authority := genCA $name 3650 }}
{{- $own := genSignedCert $host nil (list $host) 3650 $authority }}
{{- $secrets = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) "token" (randAlphaNum 40 | b64enc) }}
{{- end -}}
apiVersion: v1
kind: Secret
metadata: { name: {{ $name }}, namespace: {{ .Release.Namespace }} }
data: {{ toJson $secrets }}
---
apiVersion: v1
kind: Service
metadata: { name: {{ $name }}, namespace: {{ .Release.Namespace }}, labels: { app.kubernetes.io/name: {{ $name }} } }
spec:
  selector: { app.kubernetes.io/name: {{ $name }} }
  ports: [{ name: https, port: 443, targetPort: https }]
{{- if not .Values.plannerOnly }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: { name: {{ $name }} }
webhooks:
  - name: shares.{{ $host }}
    admissionReviewVersions: [v1]
    sideEffects: None
    # A container that is not told of its GPU may see all of its node's.
    failurePolicy: Fail
    clientConfig:
      service: { name: {{ $name }}, namespace: {{ .Release.Namespace }}, path: /admit }
      caBundle: {{ get $secrets "ca.crt" }}
    rules: [{ apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }]
    matchConditions:
      - name: ours
        expression: object.spec.schedulerName == {{ toJson .Values.schedulerName }}
      - name: shares-a-gpu
        expression: has(object.metadata.annotations) && ["gpu-fraction", "gpu-memory"].exists(key, key in object.metadata.annotations)
{{- end }}
{{- end }}
