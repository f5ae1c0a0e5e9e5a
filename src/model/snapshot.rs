//! What a snapshot says about itself.

use serde::{Deserialize, Serialize};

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
            let Some(applied) = node.applied().filter(|_| node.has_data) else {
                return Err(format!("`{name}` is not a whole node"));
            };
            if let Some(folder) = applied.setup.etcd_outside_volumes() {
                return Err(format!("etcd's data is in `{folder}`, outside the volumes of `{name}`"));
            }
        }
        let nodes = inventory.nodes.values().map(|node| node.birth.clone()).collect();
        Ok(Self { name: name.to_owned(), taken, identity: identity.clone(), nodes, request: record.request.clone() })
    }
}
