{{- $scheme := ternary "HTTP" "HTTPS" .Values.service.tlsProxy }}
{{- $profile := eq .Values.s3.credentials "profile" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "ramet.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "ramet.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1
  template:
    metadata:
      labels:
        {{- include "ramet.selector" . | nindent 8 }}
      annotations:
        # Not the cluster key and etcd's password, which a daemon reads again while it runs.
        checksum/settings: {{ list (include (print .Template.BasePath "/configmap.yaml") .) (omit .Values.secrets "clusterKey" "etcdPassword") | toJson | sha256sum }}
    spec:
      serviceAccountName: {{ include "ramet.name" . | quote }}
      automountServiceAccountToken: false
      enableServiceLinks: false # they would set RAMET_PORT and the like
      terminationGracePeriodSeconds: {{ .Values.drainSeconds }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsUser: 10000
        runAsGroup: 10000
        fsGroup: 10000
        supplementalGroups: [{{ required "set kvmGroup to the group of /dev/kvm" .Values.kvmGroup | int }}]
      initContainers:
        {{- if .Values.apparmor.loadProfile }}
        - name: apparmor
          {{- include "ramet.image" . | nindent 10 }}
          command: [sh, /etc/ramet/settings/apparmor.sh]
          securityContext:
            runAsUser: 0
            privileged: true
          env:
            - {name: RESTRICTION, value: /proc/sys/kernel/apparmor_restrict_unprivileged_userns}
            - {name: PROFILE, value: /usr/share/ramet/apparmor-profile}
            - {name: HOST, value: /host}
          volumeMounts:
            - {name: settings, mountPath: /etc/ramet/settings}
            - {name: host, mountPath: /host, readOnly: true}
            - {name: host-sys, mountPath: /host/sys}
        {{- end }}
        - name: own-state
          {{- include "ramet.image" . | nindent 10 }}
          command: [chown, "10000:10000", /var/lib/ramet]
          securityContext:
            runAsUser: 0
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/ramet}
        - name: prepare
          {{- include "ramet.image" . | nindent 10 }}
          command: [sh, /etc/ramet/settings/prepare.sh]
          env:
            - {name: STATE, value: /var/lib/ramet}
            - {name: SETTINGS, value: /etc/ramet/settings}
            - {name: KEYS, value: /etc/ramet/keys}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          volumeMounts:
            - {name: state, mountPath: /var/lib/ramet}
            - {name: settings, mountPath: /etc/ramet/settings}
            - {name: keys, mountPath: /etc/ramet/keys}
      containers:
        - name: ramet
          {{- include "ramet.image" . | nindent 10 }}
          args: [serve]
          # For /dev/kvm, and for the namespaces and mounts of each VMM's jail. It is not root.
          securityContext:
            privileged: true
          {{- if eq .Values.s3.credentials "keys" }}
          env:
            {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ . }}
              valueFrom: {secretKeyRef: {name: {{ include "ramet.secret" $ }}, key: {{ . }}}}
            {{- end }}
          {{- else if $profile }}
          env:
            - {name: AWS_PROFILE, value: {{ quote .Values.s3.profile }}}
            - {name: AWS_SHARED_CREDENTIALS_FILE, value: /etc/ramet/aws/credentials}
            - {name: AWS_CONFIG_FILE, value: /etc/ramet/aws/config}
          {{- end }}
          ports:
            - {name: api, containerPort: 7070}
            - {name: link, containerPort: 7071}
          startupProbe:
            httpGet: {path: /health, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
          # Not /health: that fails while etcd is away, and a restart would end the frozen sandboxes.
          livenessProbe:
            tcpSocket: {port: api}
            periodSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [ramet, node, drain]
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: kvm, mountPath: /dev/kvm}
            - {name: state, mountPath: /var/lib/ramet}
            - {name: keys, mountPath: /etc/ramet/keys}
            {{- if $profile }}
            - {name: aws, mountPath: /etc/ramet/aws}
            {{- end }}
            {{- if .Values.etcd.tlsSecret }}
            - {name: etcd, mountPath: /etc/ramet/etcd}
            {{- end }}
            {{- if .Values.service.tlsSecret }}
            - {name: tls, mountPath: /etc/ramet/tls}
            {{- end }}
      volumes:
        - name: kvm
          hostPath: {path: /dev/kvm, type: CharDevice}
        - name: state
          hostPath: {path: {{ quote .Values.hostPath }}, type: DirectoryOrCreate}
        - name: settings
          configMap: {name: {{ include "ramet.name" . | quote }}}
        - name: keys
          secret:
            secretName: {{ include "ramet.secret" . }}
            defaultMode: 0440
            items:
              - {key: cluster-key, path: cluster-key}
              - {key: api-key, path: api-key}
              {{- if .Values.etcd.user }}
              - {key: etcd-password, path: etcd-password}
              {{- end }}
        {{- if .Values.apparmor.loadProfile }}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: host-sys
          hostPath: {path: /sys, type: Directory}
        {{- end }}
        {{- if $profile }}
        - name: aws
          secret: {secretName: {{ required "set s3.profileSecret" .Values.s3.profileSecret | quote }}, defaultMode: 0440}
        {{- end }}
        {{- with .Values.etcd.tlsSecret }}
        - name: etcd
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
        {{- with .Values.service.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
