image:
  repository: "" # required: where you pushed the image of packaging/Containerfile
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

etcd:
  urls: [] # required
  tlsSecret: "" # a Secret with ca.crt, tls.crt and tls.key
  user: "" # its password is among the secrets below

s3:
  url: "" # required: https://SERVER/BUCKET/FOLDER, or https://BUCKET.SERVER/FOLDER
  virtualHost: false # for the second form, unless the server is AWS
  region: "" # default: the one in a URL of AWS's, or else us-east-1
  # keys:         those among the secrets below
  # webIdentity:  the service account's role, which EKS takes from its annotations
  # profile:      `profile`, in a Secret with the files credentials and config
  # instanceRole: the host's role, for which a pod needs a metadata hop limit of 2
  credentials: keys
  profile: default
  profileSecret: ""

serviceAccount:
  annotations: {} # such as eks.amazonaws.com/role-arn

# Name a Secret, or give the values. None is generated, since a new cluster key would lose all that
# is stored. The comments give the names in the Secret.
secrets:
  existing: ""
  clusterKey: "" # cluster-key; while you change it, the new key and the old one on two lines
  apiKey: "" # api-key
  accessKeyId: "" # AWS_ACCESS_KEY_ID, if s3.credentials is keys
  secretAccessKey: "" # AWS_SECRET_ACCESS_KEY, likewise
  etcdPassword: "" # etcd-password, if etcd.user is set

# The API uses TLS. Without either setting, it has a certificate that the nodes make themselves.
service:
  type: ClusterIP
  port: 7070
  tlsSecret: "" # a Secret with tls.crt and tls.key
  tlsNames: [] # names for the nodes' own certificate, beside the Service's
  tlsProxy: false # a proxy in front of the Service ends TLS, so the pods serve plain HTTP

# On a host that restricts user namespaces, as Ubuntu 24.04 does, an init container loads a profile
# that allows them to /usr/bin/ramet. It runs as root, and can read the host's files.
apparmor:
  loadProfile: true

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
