//! What each part should be like now, which on the way between two topologies is not what it will be.

use std::net::IpAddr;

use askama::Template;

use crate::model::api::{IpFamily, Role};
use crate::model::desired::Desired;
use crate::model::inventory::{Inventory, Record};
use crate::model::kubeadm::{CLUSTER, KUBE_PROXY, KUBELET};
use crate::model::setup::{NodeSetup, Shape};
use crate::model::{containerd, names};

/// A control plane holds the API endpoint only while it is alone and meant to stay so.
pub fn setup(desired: &Desired, inventory: &Inventory, name: &str) -> NodeSetup {
    let mut setup = match (desired.node(name), inventory.nodes.get(name).and_then(|node| node.applied())) {
        (Some(node), _) => node.setup.clone(),
        (None, Some(applied)) => applied.setup.clone(),
        // A control plane on its way out may still be needed for quorum.
        (None, None) => {
            let model = &desired.first().setup;
            let container = Shape {
                role: Role::ControlPlane,
                image: model.container.image.clone(),
                containerd: model.container.containerd.clone(),
                ..Shape::default()
            };
            NodeSetup { container, ..model.clone() }
        }
    };
    let is_alone = desired.control_planes().map(|node| node.name.as_str()).eq([name])
        && inventory.control_planes().all(|(other, _)| other == name);
    setup.container.endpoint = is_alone.then(|| desired.endpoint.clone());
    setup
}

#[derive(Template)]
#[template(path = "haproxy.cfg", escape = "none")]
struct Haproxy<'a> {
    ipv6: bool,
    backends: Vec<(&'a String, IpAddr)>,
}

pub fn balancer_config(desired: &Desired, inventory: &Inventory) -> String {
    let leads_with_ipv6 = desired.foundation.leads_with_ipv6();
    let backends = inventory
        .control_planes()
        .map(|(name, node)| (name, node.birth.addresses.of_family(leads_with_ipv6)))
        .collect();
    Haproxy { ipv6: desired.foundation.ip_family != IpFamily::Ipv4, backends }.to_string()
}

pub fn balancer_shape(desired: &Desired) -> String {
    names::digest(&desired.endpoint)
}

pub fn record(desired: &Desired) -> Record {
    let (documents, image) = (&desired.first().setup.kubeadm, &desired.first().image);
    let mut request = crate::model::manifest::Request { is_recorded: true, supplies: None, ..desired.request.clone() };
    request.spec = containerd::without_secrets(&request.spec);
    Record {
        request,
        kubeadm: names::digest(&[documents.of(CLUSTER), documents.of(KUBELET)]),
        kube_proxy: names::digest(&(documents.of(KUBE_PROXY), &image.version)),
        image: Some(image.clone()),
    }
}

/// Of a stopped cluster's edits only its set takes effect, since the old set's `--prune` would delete it.
pub fn next_record(desired: &Desired, inventory: &Inventory) -> Record {
    match inventory.record.clone().filter(|_| desired.request.spec.stopped) {
        Some(mut old) => {
            old.request.set.clone_from(&desired.request.set);
            old
        }
        None => record(desired),
    }
}
