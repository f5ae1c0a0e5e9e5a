# Edit any of this and apply again: the running cluster follows.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: demo
spec:
  version: "1.34" # picks a digest-pinned stock image
  nodes:
    - role: control-plane # demo-control-plane
    - role: worker # demo-worker
    - role: worker
      name: batch # demo-batch; with more replicas, demo-batch2 and so on
      replicas: 1
      labels: {tier: batch}
      taints: [{key: batch, effect: NoSchedule}]
      resources: {cpu: "1", memory: 2Gi} # real limits, which the scheduler sees too
