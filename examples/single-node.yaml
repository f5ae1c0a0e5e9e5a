# The smallest cluster: one node, on the default Kubernetes version.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: dev
