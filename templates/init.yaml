# Apply it with `rkind apply -f FILE`. Edit it and apply again, and the running cluster follows.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: {{ name }}
spec:
  version: "{{ version }}"
  nodes:
    - role: control-plane
      # extraPortMappings: [{containerPort: 30080, hostPort: 8080}]
    - role: worker
      replicas: 0
  # registry: {port: 5001}  # push to localhost:5001/app, and pods pull the same name
  # images: ["app:dev"]     # kept loaded on every node
  # manifests: [./addons]   # kept applied in the cluster
