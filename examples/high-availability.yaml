# Three control planes behind a load balancer. Going from 1 to 3 and back keeps the data and the kubeconfig.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: ha
spec:
  version: "1.34"
  networking:
    ipFamily: dual
  nodes:
    - role: control-plane
      replicas: 3
    - role: worker
      replicas: 2
