# A management cluster for the operator, which reaches the engine through its socket. See docs/operator.md.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: management
spec:
  nodes:
    - role: control-plane
      extraMounts:
        - {hostPath: /var/run/docker.sock, containerPath: /var/run/docker.sock}
