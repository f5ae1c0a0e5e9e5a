//! The names and labels of engine objects. They are the stored format: see docs/architecture.md.

use std::collections::HashMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Result};

pub const KIND_CLUSTER: &str = "io.x-k8s.kind.cluster";
pub const KIND_ROLE: &str = "io.x-k8s.kind.role";
pub const BALANCER_ROLE: &str = "external-load-balancer";

/// On everything that rkind makes.
pub const FORMAT: &str = "rkind.dev/format";
pub const CURRENT_FORMAT: &str = "1";
pub const CLUSTER: &str = "rkind.dev/cluster";
pub const PURPOSE: &str = "rkind.dev/purpose";
pub const IDENTITY: &str = "rkind.dev/identity";
pub const BIRTH: &str = "rkind.dev/birth";
pub const SHAPE: &str = "rkind.dev/shape";
pub const HOLDS_ENDPOINT: &str = "rkind.dev/holds-endpoint";
pub const VERSION: &str = "rkind.dev/version";
pub const RUN: &str = "rkind.dev/run";
pub const LOCK: &str = "rkind.dev/lock";
pub const IMAGE: &str = "rkind.dev/image";
pub const GENERATION: &str = "rkind.dev/generation";
pub const SNAPSHOT_OF: &str = "rkind.dev/snapshot-of";
pub const SNAPSHOT: &str = "rkind.dev/snapshot";
pub const UPSTREAM: &str = "rkind.dev/upstream";
pub const FACTS: &str = "rkind.dev/facts";

pub type Labels = HashMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    Node,
    Balancer,
    Helper,
    Data,
    Identity,
    Record,
    Scratch,
    Lock,
    Cache,
    CacheIndex,
    Network,
    Sidecar,
    Registry,
    PullCache,
    Filling,
    Snapshot,
    SnapshotIndex,
}

crate::model::api::display_as_written!(Purpose);

impl Purpose {
    pub fn of(labels: &Labels) -> Option<Self> {
        serde_json::from_value(labels.get(PURPOSE)?.as_str().into()).ok()
    }

    pub fn labels(self, more: &[(&str, &str)]) -> Labels {
        let purpose = self.to_string();
        [(FORMAT, CURRENT_FORMAT), (PURPOSE, &purpose)]
            .iter()
            .chain(more)
            .map(|(key, value)| ((*key).to_owned(), (*value).to_owned()))
            .collect()
    }

    /// No cluster or node has an underscore in its name, so these never collide.
    pub fn name(self, owners: &[&str]) -> String {
        format!("rkind_{}_{self}", owners.join("_"))
    }
}

/// A container's name until it is ready for its first start.
pub fn draft_name(name: &str) -> String {
    format!("rkind_{name}_draft")
}

pub fn is_draft(name: &str) -> bool {
    name.ends_with("_draft")
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the model's types have text keys")
}

pub fn from_json<T: DeserializeOwned>(object: &str, labels: &Labels, key: &str) -> Result<Option<T>> {
    let unreadable = |why: String| {
        Error::failed(
            format!("cannot read the labels of `{object}`: {why}"),
            "use the rkind that made it, or a later one",
        )
    };
    if let Some(format) = labels.get(FORMAT).filter(|format| *format != CURRENT_FORMAT) {
        return Err(unreadable(format!("they have format {format}")));
    }
    labels.get(key).map(|text| serde_json::from_str(text).map_err(|error| unreadable(error.to_string()))).transpose()
}
