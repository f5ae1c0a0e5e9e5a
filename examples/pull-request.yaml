# For the operator: a cluster in a pod of its own, which goes away by itself. See docs/scale-out.md.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: pr-1234
spec:
  ttl: 8h
  engine:
    pod:
      storage: 10Gi
      nodeSelector: {pool: previews}
  nodes:
    - role: control-plane
      resources: {cpu: "2", memory: 4Gi} # the pod requests this much, and a little for the engine
