image:
  repository: rkind
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Nodes are privileged containers: whoever may create a Cluster is root on this engine.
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
