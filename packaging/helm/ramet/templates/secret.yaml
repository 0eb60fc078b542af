{{- if not .Values.secrets.existing }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "ramet.metadata" . | nindent 2 }}
stringData:
  {{- with .Values.secrets }}
  cluster-key: {{ required "set secrets.existing, or secrets.clusterKey" .clusterKey | quote }}
  api-key: {{ required "set secrets.apiKey" .apiKey | quote }}
  {{- if eq $.Values.s3.credentials "keys" }}
  AWS_ACCESS_KEY_ID: {{ required "set secrets.accessKeyId" .accessKeyId | quote }}
  AWS_SECRET_ACCESS_KEY: {{ required "set secrets.secretAccessKey" .secretAccessKey | quote }}
  {{- end }}
  {{- if $.Values.etcd.user }}
  etcd-password: {{ required "set secrets.etcdPassword" .etcdPassword | quote }}
  {{- end }}
  {{- end }}
{{- end }}
