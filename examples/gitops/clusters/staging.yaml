# The same file serves `rkind apply`, Flux and Argo CD.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: staging
spec:
  version: "1.34"
  nodes:
    - role: control-plane
    - role: worker
      replicas: 2
