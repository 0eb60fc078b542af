image:
  repository: "" # required: where you pushed the image of packaging/Containerfile
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

etcd:
  urls: [] # required
  tlsSecret: "" # a Secret with ca.crt, tls.crt and tls.key

s3:
  url: "" # required: https://SERVER/BUCKET/FOLDER
  region: us-east-1

# Name a Secret with cluster-key, api-key, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give
# the four values. None is generated, since a new cluster key would lose all that is stored.
secrets:
  existing: ""
  clusterKey: ""
  apiKey: ""
  accessKeyId: ""
  secretAccessKey: ""

service:
  type: ClusterIP
  port: 7070
  tlsSecret: "" # a Secret with tls.crt and tls.key

# The group that owns /dev/kvm on the hosts: stat -c %g /dev/kvm
kvmGroup: null
hostPath: /var/lib/ramet

# For a stopping pod to move its sandboxes. What is still running then is lost.
drainSeconds: 600

# Added to config.ini.
config: ""

resources: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
