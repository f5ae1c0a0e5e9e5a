apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: {{ proxy_mode|quote }}
{%- if !settings.feature_gates.is_empty() %}
featureGates: {{ settings.feature_gates|quote }}
{%- endif %}
iptables:
  {#- The usual second suits thousands of Services, and here only delays each new endpoint. #}
  minSyncPeriod: 100ms
conntrack:
  {#- The limit is the whole host's; zero leaves it alone. #}
  maxPerCore: 0
{%- if settings.liberal_conntrack %}
  tcpBeLiberal: true
{%- endif %}
{%- if settings.rootless %}
  tcpEstablishedTimeout: 0s
  tcpCloseWaitTimeout: 0s
{%- endif %}
