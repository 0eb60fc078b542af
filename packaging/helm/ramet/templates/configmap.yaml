{{- if not (has .Values.s3.credentials (list "keys" "webIdentity" "profile" "instanceRole")) }}
{{- fail "s3.credentials must be keys, webIdentity, profile or instanceRole" }}
{{- end }}
{{- if and .Values.service.tlsSecret .Values.service.tlsProxy }}
{{- fail "set only one of service.tlsSecret and service.tlsProxy" }}
{{- end }}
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
    {{- else if .Values.service.tlsProxy }}
    tls = proxy
    {{- else }}
    {{- $name := include "ramet.name" . }}
    {{- $full := printf "%s.%s" $name .Release.Namespace }}
    tls_names = {{ $name }} {{ $full }} {{ $full }}.svc {{ $full }}.svc.cluster.local {{ join " " .Values.service.tlsNames }}
    {{- end }}

    [cluster]
    etcd = {{ required "set etcd.urls" (join ", " .Values.etcd.urls) }}
    {{- if .Values.etcd.tlsSecret }}
    etcd_ca_file = /etc/ramet/etcd/ca.crt
    etcd_certificate = /etc/ramet/etcd/tls.crt
    etcd_key = /etc/ramet/etcd/tls.key
    {{- end }}
    {{- with .Values.etcd.user }}
    etcd_user = {{ . }}
    etcd_password_file = /etc/ramet/keys/etcd-password
    {{- end }}
    s3 = {{ required "set s3.url" .Values.s3.url }}
    {{- with .Values.s3.region }}
    s3_region = {{ . }}
    {{- end }}
    {{- if .Values.s3.virtualHost }}
    s3_virtual_host = true
    {{- end }}
    {{- if eq .Values.s3.credentials "instanceRole" }}
    s3_instance_role = true
    {{- end }}
    key_file = /etc/ramet/keys/cluster-key
    {{- .Values.config | nindent 4 }}
  prepare.sh: |
    set -eu
    umask 077
    mkdir -p "$STATE/home" "$STATE/cache"
    rm -f "$STATE/home/config.ini" "$STATE/home/api-key"
    { cat "$SETTINGS/config.ini"; printf '\n[cluster]\nnode = %s\n' "$NODE_NAME"; } >"$STATE/home/config.ini"
    cp "$KEYS/api-key" "$STATE/home/api-key"
  {{- if .Values.apparmor.loadProfile }}
  # The host's own parser is used, because it knows the rules of the host's kernel. The profile
  # attaches to the path /usr/bin/ramet, as a privileged container has no profile of its own.
  apparmor.sh: |
    set -eu
    if grep -qs 1 "$RESTRICTION"; then
        chroot "$HOST" apparmor_parser --replace --skip-cache <"$PROFILE"
    fi
  {{- end }}
