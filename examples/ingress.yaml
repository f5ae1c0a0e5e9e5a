# Ports 80 and 443 of the host reach an ingress controller that uses host ports on the labelled node.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: ingress
spec:
  nodes:
    - role: control-plane
      labels: {ingress-ready: "true"}
      extraPortMappings:
        - {containerPort: 80, hostPort: 80, listenAddress: 127.0.0.1}
        - {containerPort: 443, hostPort: 443, listenAddress: 127.0.0.1}
