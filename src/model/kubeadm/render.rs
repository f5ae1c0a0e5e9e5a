//! Fills the templates. The result is kind's, field for field, so that users' patches fit it.

use std::collections::BTreeMap;

use askama::Template;

use super::{Documents, placeholder};
use crate::model::api::{IpFamily, KubeProxyMode, Role};
use crate::model::derive::Settings;
use crate::model::host::Host;
use crate::model::manifest::Request;
use crate::model::names::{self, NodeName};
use crate::model::version::{KubeadmApi, Version};
use crate::model::{addressing, quantity, yaml};

type Flags = Vec<(&'static str, String)>;

mod filters {
    /// JSON is YAML, so this quotes any value.
    #[askama::filter_fn]
    pub fn quote<T: serde::Serialize>(value: T, _: &dyn askama::Values) -> askama::Result<String> {
        let json = serde_json::to_string(&value).map_err(askama::Error::custom)?;
        // YAML forbids, or reads as line breaks, some characters that JSON leaves bare.
        let is_special =
            |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
        Ok(json.chars().map(|c| if is_special(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() }).collect())
    }
}

/// Declares the values that templates see, and one template for each API version and role.
macro_rules! templates {
    ($fields:tt $($api:ident $role:ident $name:ident $path:literal,)*) => {
        templates!(@values $fields);
        $(templates!(@template $name $path $fields);)*

        fn fill(values: &Values, role: Role) -> askama::Result<String> {
            match (values.api, role) {
                $((KubeadmApi::$api, Role::$role) => $name::from(values).render(),)*
            }
        }
    };
    (@values {$($field:ident: $type:ty,)*}) => {
        struct Values { $($field: $type,)* }
    };
    (@template $name:ident $path:literal {$($field:ident: $type:ty,)*}) => {
        #[derive(Template)]
        #[template(path = $path, escape = "none")]
        struct $name<'a> { $($field: &'a $type,)* }

        impl<'a> From<&'a Values> for $name<'a> {
            fn from(values: &'a Values) -> Self {
                Self { $($field: &values.$field,)* }
            }
        }
    };
}

templates! {
    {
        api: KubeadmApi,
        version: String,
        cluster: String,
        endpoint: String,
        dual_stack_gate: bool,
        api_names: Vec<String>,
        api_server_args: Flags,
        controller_manager_args: Flags,
        scheduler_args: Flags,
        kubelet_args: Flags,
        pod_subnet: String,
        service_subnet: String,
        advertise_address: String,
        token: String,
        ca_hash: String,
        ipv6_only: bool,
        proxy_mode: KubeProxyMode,
        reserved: BTreeMap<&'static str, String>,
        settings: Settings,
    }
    V1beta2 ControlPlane V1beta2ControlPlane "kubeadm/v1beta2/control-plane.yaml",
    V1beta2 Worker V1beta2Worker "kubeadm/v1beta2/worker.yaml",
    V1beta3 ControlPlane V1beta3ControlPlane "kubeadm/v1beta3/control-plane.yaml",
    V1beta3 Worker V1beta3Worker "kubeadm/v1beta3/worker.yaml",
    V1beta4 ControlPlane V1beta4ControlPlane "kubeadm/v1beta4/control-plane.yaml",
    V1beta4 Worker V1beta4Worker "kubeadm/v1beta4/worker.yaml",
}

/// A node's documents before any patch.
pub fn documents(request: &Request, node: &NodeName, version: &Version, settings: &Settings, host: &Host) -> Documents {
    let networking = &request.spec.networking;
    let ipv6_only = networking.ip_family == IpFamily::Ipv6;
    let addresses = match networking.ip_family {
        IpFamily::Ipv4 => vec![placeholder::IPV4],
        IpFamily::Ipv6 => vec![placeholder::IPV6],
        IpFamily::Dual if addressing::leads_with_ipv6(networking.services()) => {
            vec![placeholder::IPV6, placeholder::IPV4]
        }
        IpFamily::Dual => vec![placeholder::IPV4, placeholder::IPV6],
    };
    let gates = (!settings.feature_gates.is_empty()).then(|| ("feature-gates", pairs(&settings.feature_gates)));
    let bind = |address: &str| ipv6_only.then(|| ("bind-address", address.to_owned()));
    let flags = |flags: &[Option<(&'static str, String)>]| flags.iter().flatten().cloned().collect();

    let mut api_names = vec!["localhost".to_owned(), networking.api_address().to_owned()];
    let more = ["127.0.0.1".to_owned(), "::1".to_owned(), names::balancer(&request.name)];
    api_names.extend(more.into_iter().filter(|name| name != networking.api_address()));

    let values = Values {
        api: version.kubeadm_api(),
        version: version.to_string(),
        cluster: request.name.clone(),
        endpoint: names::api_endpoint(&request.name),
        dual_stack_gate: settings.dual_stack_gate,
        api_names,
        api_server_args: flags(&[Some(("runtime-config", pairs(&request.spec.runtime_config))), gates.clone()]),
        controller_manager_args: flags(&[
            gates.clone(),
            Some(("enable-hostpath-provisioner", "true".into())),
            bind("::"),
        ]),
        scheduler_args: flags(&[gates, bind("::1")]),
        kubelet_args: vec![
            ("node-ip", addresses.join(",")),
            ("provider-id", format!("kind://{}/{}/{}", host.flavor, request.name, node.name)),
            // Labels are set through the API, so that they can change without a restart.
            ("node-labels", String::new()),
        ],
        pod_subnet: networking.pods().to_owned(),
        service_subnet: networking.services().to_owned(),
        advertise_address: addresses[0].to_owned(),
        token: placeholder::TOKEN.to_owned(),
        ca_hash: placeholder::CA_HASH.to_owned(),
        ipv6_only,
        proxy_mode: networking.kube_proxy_mode,
        reserved: reserved(request, node, host),
        settings: settings.clone(),
    };
    let text = fill(&values, node.role).expect("the templates only format text");
    Documents(yaml::values(&text).expect("every value in the templates is quoted"))
}

fn pairs<T: std::fmt::Display>(map: &BTreeMap<String, T>) -> String {
    map.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// The kubelet sees the whole host, so what lies beyond the container's limits is reserved.
fn reserved(request: &Request, node: &NodeName, host: &Host) -> BTreeMap<&'static str, String> {
    let limits = &request.spec.entries()[node.entry].resources;
    let cpu = limits.cpu.as_ref().and_then(quantity::millis);
    let memory = limits.memory.as_ref().and_then(quantity::bytes);
    let cpu = cpu.map(|limit| ("cpu", format!("{}m", (host.cpus * 1000).saturating_sub(limit))));
    let memory = memory.map(|limit| ("memory", host.memory.saturating_sub(limit).to_string()));
    cpu.into_iter().chain(memory).collect()
}
