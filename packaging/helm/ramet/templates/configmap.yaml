apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ramet.metadata" . | nindent 2 }}
data:
  config.ini: |
    [api]
    listen = 0.0.0.0:7070
    {{- if .Values.service.tlsSecret }}
    tls_certificate = /etc/ramet/tls/tls.crt
    tls_key = /etc/ramet/tls/tls.key
    {{- end }}

    [cluster]
    etcd = {{ required "set etcd.urls" (join ", " .Values.etcd.urls) }}
    {{- if .Values.etcd.tlsSecret }}
    etcd_ca_file = /etc/ramet/etcd/ca.crt
    etcd_certificate = /etc/ramet/etcd/tls.crt
    etcd_key = /etc/ramet/etcd/tls.key
    {{- end }}
    s3 = {{ required "set s3.url" .Values.s3.url }}
    s3_region = {{ .Values.s3.region }}
    key_file = /etc/ramet/keys/cluster-key
    {{- .Values.config | nindent 4 }}
  prepare.sh: |
    set -eu
    umask 077
    mkdir -p "$STATE/home" "$STATE/cache"
    rm -f "$STATE/home/config.ini" "$STATE/home/api-key"
    { cat "$SETTINGS/config.ini"; printf '\n[cluster]\nnode = %s\n' "$NODE_NAME"; } >"$STATE/home/config.ini"
    cp "$KEYS/api-key" "$STATE/home/api-key"
