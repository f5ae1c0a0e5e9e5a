# `docker push localhost:5001/app`, and pods pull `localhost:5001/app`.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: registry
spec:
  registry: {port: 5001}
  registries:
    - host: docker.io
      cache: true # kept on the engine for the next cluster
