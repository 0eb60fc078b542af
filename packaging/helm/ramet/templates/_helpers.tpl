{{- define "ramet.name" -}}
{{- if contains "ramet" .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-ramet" .Release.Name }}{{ end }}
{{- end }}

{{- define "ramet.selector" -}}
app.kubernetes.io/name: ramet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ramet.metadata" -}}
name: {{ include "ramet.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "ramet.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "ramet.image" -}}
image: {{ printf "%s:%s" (required "set image.repository" .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "ramet.secret" -}}
{{- .Values.secrets.existing | default (include "ramet.name" .) | quote }}
{{- end }}
