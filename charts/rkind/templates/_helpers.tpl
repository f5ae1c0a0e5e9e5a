{{- define "rkind.selector" -}}
app.kubernetes.io/name: rkind
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rkind.metadata" -}}
name: {{ .Release.Name | quote }}
labels:
  {{- include "rkind.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
