# For Cilium, Calico and the like. `apply` returns once the API takes pods, and the nodes become Ready with your CNI.
apiVersion: rkind.dev/v1alpha1
kind: Cluster
metadata:
  name: cni
spec:
  networking:
    disableDefaultCNI: true
    kubeProxyMode: none # only if the CNI replaces kube-proxy; it reaches the API at cni-apiserver:6443
  nodes:
    - role: control-plane
    - role: worker
