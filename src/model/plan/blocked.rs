use crate::model::setup::Immutable;

/// Why the planner refuses to go on.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Blocked {
    #[error("kind made the cluster `{0}`, and rkind changes only its own")]
    Foreign(String),
    #[error("node(s) already exist for a cluster with the name {0:?}")]
    Exists(String),
    #[error("the cluster `{cluster}` belongs to {}", .owner.as_ref().map_or("the command line".into(), |owner| format!("the operator's resource `{owner}`")))]
    Owned { cluster: String, owner: Option<String> },
    #[error("{} cannot change from `{}` to `{}` in place: {}", .0.field, .0.from, .0.to, .0.because)]
    Immutable(Immutable),
    #[error("the last copy of etcd's data or of the cluster's keys is gone: {0}")]
    DataGone(String),
    #[error("etcd has lost its quorum for good: {left} of {members} members have their data")]
    QuorumLost { left: usize, members: usize },
    #[error("removing `{node}` would lose the volume of the claim `{claim}`")]
    BoundVolume { node: String, claim: String },
    #[error("the {0} has left `manifests`, and deleting it would lose data")]
    Pruning(String),
    #[error("{action} `{node}` would lose {what} at `{path}`, which is outside the node's volumes")]
    OutsideVolumes { action: &'static str, node: String, what: String, path: String },
}

impl Blocked {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Foreign(_) | Self::Exists(_) | Self::Owned { owner: None, .. } => {
                "choose another name, or delete that cluster first"
            }
            Self::Owned { .. } => {
                "change or delete that resource; if its management cluster is gone, run `rkind delete cluster --force`"
            }
            Self::Immutable(_) => "undo the edit, or pass `--allow-data-loss` to rebuild the cluster empty",
            Self::DataGone(_) | Self::QuorumLost { .. } => "pass `--allow-data-loss` to rebuild the cluster empty",
            Self::BoundVolume { .. } => "delete the claim first, or pass `--allow-data-loss`",
            Self::OutsideVolumes { .. } | Self::Pruning(_) => "undo the edit, or pass `--allow-data-loss`",
        }
    }

    /// The reason of the `Stalled` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Foreign(_) | Self::Exists(_) | Self::Owned { .. } => "NotOwned",
            Self::Immutable(_) => "NeedsRebuild",
            Self::DataGone(_) | Self::QuorumLost { .. } => "DataLost",
            Self::BoundVolume { .. } | Self::OutsideVolumes { .. } | Self::Pruning(_) => "WouldLoseData",
        }
    }
}
