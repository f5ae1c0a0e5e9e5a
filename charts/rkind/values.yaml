image:
  repository: rkind
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Where resources may run their nodes. These are privileged, so whoever may create a Cluster is root there.
#   default   on `engine` below. Without this word, nothing is mounted from any host.
#   remote    on an endpoint that the resource names
#   pod       in a pod of the resource's own, on the management cluster's nodes
engines: [default]

enginePods:
  # The default is the official docker:dind.
  image: ""
  # More flags for dockerd, such as --registry-mirror=https://mirror.example.
  args: []

engine:
  # The engine's socket, on the node that runs the operator. Unused with `endpoint`.
  socket: /var/run/docker.sock
  # The group that may use the socket: `stat -c %g /var/run/docker.sock`.
  socketGroup: 0
  # A remote engine, as tcp://HOST:2376.
  endpoint: ""
  # For `endpoint`: a Secret with ca.crt, tls.crt and tls.key.
  tlsSecret: ""

# Paths of the engine's host that resources may mount, with all that lies below them.
allowedHostPaths: []
# Give each management cluster that shares an engine its own. Changing it orphans the clusters.
instance: ""
concurrentCreates: 3

# One replica leads, and any others stand by.
replicas: 1
resources:
  requests: {cpu: 20m, memory: 48Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []
affinity: {}
