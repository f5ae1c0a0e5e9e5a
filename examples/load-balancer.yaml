# Services of type LoadBalancer get an address while cloud-provider-kind runs beside the cluster:
#   go install sigs.k8s.io/cloud-provider-kind@latest && cloud-provider-kind
# It finds the nodes by kind's labels, and sends traffic to the workers.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: services
spec:
  nodes:
    - role: control-plane
    - role: worker
      replicas: 2
