# Remove this file, and the cluster is deleted.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: preview
spec:
  version: "1.34"
