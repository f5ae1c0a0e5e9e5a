//! What the operator writes to the management cluster. Nothing is written that is there already.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::{Event, EventType};
use kube::{Resource, ResourceExt};
use serde_json::json;
use tokio::sync::Mutex;

use super::MANAGER;
use super::owned::Owned;
use crate::effects::now;
use crate::model::api::{API_VERSION, Cluster, ClusterStatus};
use crate::model::resource;
use crate::model::status::{Phase, conditions};

pub struct Report<'a> {
    owned: Owned<'a>,
    /// As the API server has it.
    status: Mutex<ClusterStatus>,
}

impl<'a> Report<'a> {
    /// Reads the status afresh: the cache may not have the last pass's yet.
    pub async fn open(owned: Owned<'a>) -> Result<Self> {
        let current = owned.api::<Cluster>().get_opt(&owned.resource.name_any()).await?;
        Ok(Self { owned, status: Mutex::new(current.and_then(|current| current.status).unwrap_or_default()) })
    }

    pub async fn current(&self) -> ClusterStatus {
        self.status.lock().await.clone()
    }

    /// Returns whether it differed.
    pub async fn status(&self, status: ClusterStatus) -> Result<bool> {
        let mut current = self.status.lock().await;
        let cluster_name = Some(self.owned.context.permissions.cluster_name(self.owned.resource));
        let status = ClusterStatus { cluster_name, engine: status.engine.or(current.engine.clone()), ..status };
        let status = resource::stamp(status, &current.conditions, self.owned.resource.metadata.generation);
        if status == *current {
            return Ok(false);
        }
        let patch = Patch::Apply(json!({"apiVersion": API_VERSION, "kind": "Cluster", "status": status}));
        self.owned
            .api::<Cluster>()
            .patch_status(&self.owned.resource.name_any(), &PatchParams::apply(MANAGER).force(), &patch)
            .await?;
        *current = status;
        Ok(true)
    }

    pub async fn phase(&self, phase: Phase, reason: &str, message: &str) -> Result<bool> {
        self.status(ClusterStatus {
            conditions: conditions(phase, reason, message, &Time(now())),
            ..self.current().await
        })
        .await
    }

    /// Written before the engine is changed, so that a deletion knows to wait for it.
    pub async fn engine(&self, description: String) -> Result<()> {
        let conditions = conditions(Phase::Reconciling, "Progressing", "the engine answers", &Time(now()));
        self.status(ClusterStatus { engine: Some(description), conditions, ..self.current().await }).await.map(drop)
    }

    /// An event that is lost is only logged.
    pub async fn event(&self, type_: EventType, reason: &str, note: &str) {
        let owner = self.owned.context.permissions.owner(self.owned.resource);
        tracing::info!(resource = owner, reason, "{note}");
        // The recorder folds events that differ only in their note, so the action carries its start too.
        let clipped = |length| note[..note.floor_char_boundary(length)].to_owned();
        let event = Event {
            type_,
            reason: reason.to_owned(),
            note: Some(clipped(1000)),
            action: clipped(120),
            secondary: None,
        };
        if let Err(error) = self.owned.context.recorder.publish(&event, &self.owned.resource.object_ref(&())).await {
            tracing::warn!(resource = owner, "cannot publish an event: {error}");
        }
    }

    /// In the form that Cluster API and Flux expect. It goes when the resource does.
    pub async fn credentials(&self, kubeconfig: String) -> Result<()> {
        let (owned, name) = (self.owned, format!("{}-kubeconfig", self.owned.resource.name_any()));
        let value = k8s_openapi::ByteString(kubeconfig.into_bytes());
        let is_intact = |secret: &Secret| secret.data.as_ref().and_then(|data| data.get("value")) == Some(&value);
        let present = owned.get::<Secret>(&name).await?.filter(is_intact);
        let metadata = json!({"name": name, "ownerReferences": [self.owned.resource.controller_owner_ref(&())]});
        owned.keep(present, json!({"metadata": metadata, "data": {"value": value}})).await.map(drop)
    }
}
