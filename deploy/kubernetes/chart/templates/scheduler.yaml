{{- $name := .Release.Name -}}
{{- with .Values.clusterFile -}}
apiVersion: v1
kind: ConfigMap
metadata: { name: {{ $name }}, namespace: {{ $.Release.Namespace }} }
data: { cluster.toml: {{ toJson . }} }
---
{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata: { name: {{ $name }}, namespace: {{ .Release.Namespace }} }
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: { app.kubernetes.io/name: {{ $name }} }
  template:
    metadata:
      labels: { app.kubernetes.io/name: {{ $name }} }
      {{- with .Values.clusterFile }}
      annotations: { checksum/cluster-file: {{ sha256sum . | quote }} }
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: scheduler
          image: {{ .Values.image }}
          command: [ebbtide, steer, kubernetes]
          args:
            - --scheduler-name={{ .Values.schedulerName }}
            {{- if .Values.plannerOnly }}
            - --planner-only
            {{- else }}
            - --reservation-image={{ .Values.reservationImage }}
            {{- end }}
            {{- if .Values.clusterFile }}
            - --cluster=/etc/ebbtide/cluster.toml
            {{- end }}
            {{- if .Values.serve }}
            - --http=0.0.0.0:7819
            - --tls-certificate=/etc/secrets/tls.crt
            - --tls-key=/etc/secrets/tls.key
            - --token-file=/etc/secrets/token
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          env:
            - { name: XDG_CACHE_HOME, value: /var/cache }
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- if .Values.serve }}
          ports: [{ name: https, containerPort: 7819 }]
          readinessProbe: { tcpSocket: { port: https }, periodSeconds: 2 }
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/ebbtide, readOnly: true }
            - { name: cache, mountPath: /var/cache }
            {{- if .Values.serve }}
            - { name: secrets, mountPath: /etc/secrets, readOnly: true }
            {{- end }}
      volumes:
        - { name: settings, configMap: { name: {{ $name }}, optional: true } }
        - { name: cache, emptyDir: {} }
        {{- if .Values.serve }}
        - { name: secrets, secret: { secretName: {{ $name }} } }
        {{- end }}
