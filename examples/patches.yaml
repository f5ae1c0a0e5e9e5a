# Settings of Kubernetes and containerd. They roll through a running cluster, one node at a time.
# `rkind render -f examples/patches.yaml` prints the documents that the patches end up in.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: patched
spec:
  version: "1.34"
  cgroupDriver: systemd # of both the kubelet and containerd
  featureGates:
    MutatingAdmissionPolicy: true
  runtimeConfig:
    admissionregistration.k8s.io/v1beta1: "true"
  kubeadmConfigPatches:
    # Without `apiVersion`, a patch fits every Kubernetes version.
    - |
      kind: ClusterConfiguration
      apiServer:
        extraArgs:
          service-node-port-range: 30000-30100
    - |
      kind: KubeletConfiguration
      maxPods: 200
  containerdConfigPatches:
    - |
      [debug]
        level = "warn"
