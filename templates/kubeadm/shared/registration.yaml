{%- import "kubeadm/shared/arguments.yaml" as arguments -%}
nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
  kubeletExtraArgs:{{ arguments::of(kubelet_args) }}
