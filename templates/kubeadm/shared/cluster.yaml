{%- import "kubeadm/shared/arguments.yaml" as arguments -%}
apiVersion: {{ api|quote }}
kind: ClusterConfiguration
kubernetesVersion: {{ version|quote }}
clusterName: {{ cluster|quote }}
controlPlaneEndpoint: {{ endpoint|quote }}
{%- if dual_stack_gate %}
featureGates:
  IPv6DualStack: true
{%- endif %}
apiServer:
  certSANs: {{ api_names|quote }}
  extraArgs:{{ arguments::of(api_server_args) }}
controllerManager:
  extraArgs:{{ arguments::of(controller_manager_args) }}
scheduler:
  extraArgs:{{ arguments::of(scheduler_args) }}
networking:
  podSubnet: {{ pod_subnet|quote }}
  serviceSubnet: {{ service_subnet|quote }}
