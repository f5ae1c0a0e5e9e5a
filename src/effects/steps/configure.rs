//! The one procedure that gives a node its files, whether it is new or changing.

use serde_json::json;
use std::net::SocketAddr;

use super::Stage;
use crate::effects::Result;
use crate::effects::engine::{Files, archive};
use crate::effects::labels::to_json;
use crate::effects::node::{APPLIED, KUBELET_PKI, MARKS, PENDING, PKI};
use crate::effects::pki::{self, Authority};
use crate::effects::progress::{Activity, Event};
use crate::model::api::Role;
use crate::model::inventory::{Applied, State};
use crate::model::kubeadm::{Documents, phases, placeholder};
use crate::model::{names, yaml};

impl Stage<'_> {
    /// Boots the node in a container of the right shape.
    pub(super) async fn boot(&self, name: &str, applied: &Applied, activity: &Activity) -> Result<()> {
        let (node, shape) = (self.node(name), &applied.setup.container);
        let now = crate::effects::observe::objects(self.engine, self.cluster()).await?;
        let container = now.nodes.get(name).and_then(|node| node.container.as_ref());
        if container.is_none_or(|container| container.shape != shape.digest()) {
            let needs_balancer = shape.endpoint.is_none() && shape.role == Role::ControlPlane && now.balancer.is_none();
            if needs_balancer {
                self.engine.fetch(crate::model::images::BALANCER, activity).await?;
            }
            activity.passing_detail("replacing its container");
            if container.is_some_and(|container| container.state != State::Created) {
                node.stop().await?;
            }
            if shape.endpoint.is_some() {
                self.engine.remove_container(&names::balancer(self.cluster())).await?;
            }
            self.create(name, &applied.setup, true).await?;
            if needs_balancer {
                self.replace_balancer(activity).await?;
            }
        }
        activity.passing_detail("booting");
        node.start().await?;
        node.await_boot().await
    }

    pub(super) async fn configure(&self, name: &str, applied: &Applied, activity: &Activity) -> Result<()> {
        activity.passing_detail("configuring");
        let files = self.node_files(name, applied, self.authority().await?)?;
        let renew = self.inventory.nodes[name].marks.as_ref().is_some_and(|marks| marks.certificates_expiring);
        let arguments = [
            &*applied.setup.container.role.to_string(),
            if renew { "renew" } else { "keep" },
            match (self.is_founding(), self.is_standby(name)) {
                (false, _) => "start",
                (true, false) => "early",
                (true, true) => "standby",
            },
        ];
        let held: &[&str] = match applied.setup.container.role {
            Role::ControlPlane if self.is_founding() && applied.setup.container.endpoint.is_some() => {
                &["kube-scheduler"]
            }
            // Among several, a controller manager that is early waits out a turn of the election.
            Role::ControlPlane if self.is_founding() => &["kube-scheduler", "kube-controller-manager"],
            _ => &[],
        };
        let output = self
            .node(name)
            .script(include_str!("../scripts/configure.sh"), &[&arguments, held].concat(), &archive(&files, 0o600))
            .await?;
        for field in phases::unknown_fields(&output.stderr) {
            if self.unknown_fields.lock().await.insert(field.to_owned()) {
                let warning =
                    format!("a patch sets `{field}`, which this Kubernetes does not have; check its spelling");
                self.progress.report(Event::Warning(warning));
            }
        }
        output.checked(name, "run kubeadm").map(drop)
    }

    /// Marks the change as done.
    pub(super) async fn commit(&self, name: &str) -> Result<()> {
        self.node(name)
            .run("record the change", &["mv", &format!("{MARKS}/{PENDING}"), &format!("{MARKS}/{APPLIED}")])
            .await
            .map(drop)
    }

    /// The documents with this node's addresses and this cluster's secrets.
    pub(super) fn bind(&self, name: &str, documents: &Documents, authority: &Authority) -> Documents {
        let addresses = self.birth(name).addresses;
        documents.bind(&[
            (placeholder::IPV4, addresses.v4.to_string()),
            (placeholder::IPV6, addresses.of_family(true).to_string()),
            (placeholder::TOKEN, authority.token()),
            (placeholder::CA_HASH, authority.hash()),
        ])
    }

    fn node_files(&self, name: &str, applied: &Applied, authority: &Authority) -> Result<Files> {
        let setup = &applied.setup;
        let is_control_plane = setup.container.role == Role::ControlPlane;
        let documents = self.bind(name, &setup.kubeadm, authority);
        let for_phases =
            phases::configuration(&documents, setup.first, setup.container.endpoint.is_some(), applied.etcd.as_ref());
        let client = authority.client(&format!("system:node:{name}"), "system:nodes", time::Duration::days(365))?;
        let serving = pki::kubelet_serving(name)?;
        let server = match is_control_plane {
            true => SocketAddr::new(
                self.birth(name).addresses.of_family(self.identity().foundation.leads_with_ipv6()),
                6443,
            )
            .to_string(),
            false => names::api_endpoint(self.cluster()),
        };
        // A new cluster proves itself as a whole.
        let mark = if self.is_founding() { APPLIED } else { PENDING };
        let mut files = Files::from([
            (format!("{MARKS}/{mark}"), to_json(applied)),
            (format!("{MARKS}/phases.yaml"), for_phases.to_yaml()),
            (format!("{MARKS}/kubeadm.conf"), documents.to_yaml()),
            ("/etc/kubernetes/kubelet.conf".into(), kubelet_kubeconfig(&server)),
            (format!("{KUBELET_PKI}/kubelet-client-rkind.pem"), client.certificate + &client.key),
            (format!("{KUBELET_PKI}/kubelet.crt"), serving.certificate),
            (format!("{KUBELET_PKI}/kubelet.key"), serving.key),
        ]);
        let shared = authority.files().iter().filter(|(file, _)| is_control_plane || *file == "ca.crt");
        files.extend(shared.map(|(file, text)| (format!("{MARKS}/keys/{file}"), text.clone())));
        Ok(files)
    }
}

/// As kubeadm leaves it, so that the kubelet rotates its own certificate.
fn kubelet_kubeconfig(server: &str) -> String {
    let current = format!("{KUBELET_PKI}/kubelet-client-current.pem");
    yaml::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "default-cluster", "cluster": {"server": format!("https://{server}"), "certificate-authority": format!("{PKI}/ca.crt")}}],
        "users": [{"name": "default-auth", "user": {"client-certificate": current, "client-key": current}}],
        "contexts": [{"name": "default-context", "context": {"cluster": "default-cluster", "user": "default-auth"}}],
        "current-context": "default-context",
    }))
}
