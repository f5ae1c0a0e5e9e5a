//! What a snapshot says about itself.

use serde::{Deserialize, Serialize};

use super::api::Role;
use super::inventory::{Birth, Identity, Inventory};
use super::manifest::Request;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub name: String,
    pub taken: String,
    pub identity: Identity,
    pub nodes: Vec<Birth>,
    /// Without secrets.
    pub request: Request,
}

impl Snapshot {
    /// Or why the cluster cannot be saved as it is.
    pub fn of(inventory: &Inventory, name: &str, taken: String) -> Result<Self, String> {
        let (Some(identity), Some(record)) = (&inventory.identity, &inventory.record) else {
            return Err("it is half made, or has no container".into());
        };
        for (name, node) in &inventory.nodes {
            let Some(applied) =
                node.applied().filter(|_| node.has_data && !node.marks.as_ref().is_some_and(|marks| marks.pending))
            else {
                return Err(format!("`{name}` is not a whole node"));
            };
            let folder = &identity.foundation.etcd_directory;
            let is_mounted = node.birth.role == Role::ControlPlane && applied.setup.container.is_on_host(folder);
            if is_mounted || applied.setup.etcd_outside_volumes().is_some() {
                return Err(format!("etcd's data is in `{folder}`, outside the volumes of `{name}`"));
            }
        }
        let names = super::names::nodes(&record.request.name, &record.request.spec);
        let has_its_nodes =
            names.len() == inventory.nodes.len() && names.iter().all(|node| inventory.nodes.contains_key(&node.name));
        let has_its_version = record.image.as_ref().is_some_and(|image| {
            inventory.nodes.values().all(|node| !image.version.is_before(&node.birth.image.version.to_string()))
        });
        if !has_its_nodes || !has_its_version {
            return Err("its last change is unfinished".into());
        }
        let nodes = inventory.nodes.values().map(|node| node.birth.clone()).collect();
        Ok(Self { name: name.to_owned(), taken, identity: identity.clone(), nodes, request: record.request.clone() })
    }
}
