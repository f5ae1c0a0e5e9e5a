use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Networking {
    /// The address families of pods and Services. The default is `ipv4`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ip_family: IpFamily,
    /// The host address that the API listens on. The default is `127.0.0.1`, or `::1` for `ipv6`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_server_address: Option<String>,
    /// The host port of the API. With 0, the default, or -1, rkind picks one and keeps it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = -1, max = 65535))]
    pub api_server_port: i32,
    /// The pods' range. The default is `10.244.0.0/16`, `fd00:10:244::/56`, or both for `dual`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod_subnet: Option<String>,
    /// The Services' range. The default is `10.96.0.0/16`, `fd00:10:96::/112`, or both for `dual`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_subnet: Option<String>,
    /// Put the nodes on a network of their own with this IPv4 range, and optionally an IPv6 range
    /// after a comma. By default they share the network `kind`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_subnet: Option<String>,
    /// Leave out kindnet, so that you can install another CNI.
    #[serde(default, skip_serializing_if = "is_default", rename = "disableDefaultCNI")]
    pub disable_default_cni: bool,
    /// kube-proxy's mode, or `none` to leave it out. The default is `iptables`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kube_proxy_mode: KubeProxyMode,
    /// The nodes' DNS search domains. By default they inherit the engine's; `[]` removes them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dns_search: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IpFamily {
    #[default]
    Ipv4,
    Ipv6,
    Dual,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KubeProxyMode {
    #[default]
    Iptables,
    Ipvs,
    Nftables,
    None,
}

impl IpFamily {
    pub fn loopback(self) -> &'static str {
        if self == Self::Ipv6 { "::1" } else { "127.0.0.1" }
    }

    pub fn wildcard(self) -> &'static str {
        if self == Self::Ipv6 { "::" } else { "0.0.0.0" }
    }
}

impl Networking {
    pub fn api_address(&self) -> &str {
        self.api_server_address.as_deref().unwrap_or(self.ip_family.loopback())
    }

    pub fn pods(&self) -> &str {
        self.pod_subnet.as_deref().unwrap_or(match self.ip_family {
            IpFamily::Ipv4 => "10.244.0.0/16",
            IpFamily::Ipv6 => "fd00:10:244::/56",
            IpFamily::Dual => "10.244.0.0/16,fd00:10:244::/56",
        })
    }

    pub fn services(&self) -> &str {
        self.service_subnet.as_deref().unwrap_or(match self.ip_family {
            IpFamily::Ipv4 => "10.96.0.0/16",
            IpFamily::Ipv6 => "fd00:10:96::/112",
            IpFamily::Dual => "10.96.0.0/16,fd00:10:96::/112",
        })
    }
}
