apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: {{ settings.cgroup_driver|quote }}
cgroupRoot: /kubelet
failSwapOn: false
{%- if ipv6_only %}
address: "::"
healthzBindAddress: "::"
{%- endif %}
{#- The disk is the host's, so how full it is says nothing about this node. #}
imageGCHighThresholdPercent: 100
evictionHard:
  nodefs.available: "0%"
  nodefs.inodesFree: "0%"
  imagefs.available: "0%"
{%- if !settings.feature_gates.is_empty() %}
featureGates: {{ settings.feature_gates|quote }}
{%- endif %}
{%- if settings.no_storage_isolation %}
localStorageCapacityIsolation: false
{%- endif %}
{%- if settings.allow_cgroup_v1 %}
failCgroupV1: false
{%- endif %}
{%- if !reserved.is_empty() %}
systemReserved: {{ reserved|quote }}
{%- endif %}
