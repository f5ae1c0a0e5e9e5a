{{- $engine := .Values.engine }}
{{- $hasEngine := has "default" .Values.engines }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rkind.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "rkind.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rkind.selector" . | nindent 8 }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        {{- if $engine.endpoint }}
        fsGroup: 65532
        {{- else if $hasEngine }}
        supplementalGroups: [{{ $engine.socketGroup | int }}]
        {{- end }}
      containers:
        - name: operator
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --listen=0.0.0.0:8080
            - --leader-election={{ .Release.Name }}
            - --concurrent-creates={{ .Values.concurrentCreates | int }}
            - --engines={{ join "," .Values.engines }}
            {{- with .Values.enginePods.image }}
            - {{ printf "--engine-image=%s" . | quote }}
            {{- end }}
            {{- range .Values.enginePods.args }}
            - {{ printf "--engine-arg=%s" . | quote }}
            {{- end }}
            {{- with .Values.instance }}
            - {{ printf "--instance=%s" . | quote }}
            {{- end }}
            {{- range .Values.allowedHostPaths }}
            - {{ printf "--allow-host-path=%s" . | quote }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: DOCKER_HOST, value: {{ $engine.endpoint | default "unix:///engine" | quote }}}
            {{- if $engine.endpoint }}
            - {name: DOCKER_TLS_VERIFY, value: "1"}
            - {name: DOCKER_CERT_PATH, value: /engine}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          readinessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 20, timeoutSeconds: 5}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- if $hasEngine }}
          volumeMounts:
            - {name: engine, mountPath: /engine, readOnly: true}
      volumes:
        - name: engine
          {{- if $engine.endpoint }}
          secret:
            secretName: {{ required "engine.endpoint needs engine.tlsSecret" $engine.tlsSecret | quote }}
            defaultMode: 288 # 0440
            items: [{key: ca.crt, path: ca.pem}, {key: tls.crt, path: cert.pem}, {key: tls.key, path: key.pem}]
          {{- else }}
          hostPath: {path: {{ $engine.socket | quote }}, type: Socket}
          {{- end }}
          {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
