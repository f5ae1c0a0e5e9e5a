# A cluster that comes with its application:
#   docker build -t hello:dev . && rkind apply -f cluster.yaml && curl localhost:8080
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: app
spec:
  nodes:
    - role: control-plane
      extraPortMappings: [{containerPort: 30080, hostPort: 8080, listenAddress: 127.0.0.1}]
  images: ["hello:dev"] # loaded again whenever the tag moves
  manifests: [manifests] # `apply` returns when these are ready
