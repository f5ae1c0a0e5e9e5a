{% include "kubeadm/shared/cluster.yaml" %}
---
apiVersion: {{ api|quote }}
kind: InitConfiguration
bootstrapTokens:
  - token: {{ token|quote }}
localAPIEndpoint:
  advertiseAddress: {{ advertise_address|quote }}
  bindPort: 6443
{% include "kubeadm/shared/registration.yaml" %}
{% block init %}
{% include "kubeadm/shared/skip-phases.yaml" %}
{%- if *proxy_mode == KubeProxyMode::None %}
  - addon/kube-proxy
{%- endif %}
{% endblock %}
---
apiVersion: {{ api|quote }}
kind: JoinConfiguration
{% block role %}
controlPlane:
  localAPIEndpoint:
    advertiseAddress: {{ advertise_address|quote }}
    bindPort: 6443
{% endblock %}
{% include "kubeadm/shared/registration.yaml" %}
discovery:
  bootstrapToken:
    apiServerEndpoint: {{ endpoint|quote }}
    token: {{ token|quote }}
    caCertHashes: [{{ ca_hash|quote }}]
{% block join %}
{% include "kubeadm/shared/skip-phases.yaml" %}
{% endblock %}
---
{% include "kubeadm/shared/kubelet.yaml" %}
{%- if *proxy_mode != KubeProxyMode::None %}
---
{% include "kubeadm/shared/kube-proxy.yaml" %}
{%- endif %}
