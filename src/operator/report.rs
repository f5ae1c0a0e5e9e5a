//! What the operator writes to the management cluster. Nothing is written that is there already.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::{Event, EventType};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tokio::sync::Mutex;

use super::{Context, MANAGER};
use crate::effects::{Error, now};
use crate::model::api::{API_VERSION, Cluster, ClusterStatus};
use crate::model::resource;
use crate::model::status::{Phase, conditions};

pub struct Report<'a> {
    context: &'a Context,
    resource: &'a Cluster,
    /// As the API server has it.
    status: Mutex<ClusterStatus>,
}

impl<'a> Report<'a> {
    /// Reads the status afresh: the cache may not have the last pass's yet.
    pub async fn open(context: &'a Context, resource: &'a Cluster) -> Result<Self> {
        let current = api::<Cluster>(context, resource).get_opt(&resource.name_any()).await?;
        Ok(Self {
            context,
            resource,
            status: Mutex::new(current.and_then(|current| current.status).unwrap_or_default()),
        })
    }

    pub async fn current(&self) -> ClusterStatus {
        self.status.lock().await.clone()
    }

    /// Returns whether it differed.
    pub async fn status(&self, status: ClusterStatus) -> Result<bool> {
        let mut current = self.status.lock().await;
        let status =
            ClusterStatus { cluster_name: Some(self.context.permissions.cluster_name(self.resource)), ..status };
        let status = resource::stamp(status, &current.conditions, self.resource.metadata.generation);
        if status == *current {
            return Ok(false);
        }
        let patch = Patch::Apply(json!({"apiVersion": API_VERSION, "kind": "Cluster", "status": status}));
        api::<Cluster>(self.context, self.resource)
            .patch_status(&self.resource.name_any(), &PatchParams::apply(MANAGER).force(), &patch)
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

    /// An event that is lost is only logged.
    pub async fn event(&self, type_: EventType, reason: &str, note: &str) {
        let owner = self.context.permissions.owner(self.resource);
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
        if let Err(error) = self.context.recorder.publish(&event, &self.resource.object_ref(&())).await {
            tracing::warn!(resource = owner, "cannot publish an event: {error}");
        }
    }

    /// In the form that Cluster API and Flux expect. It goes when the resource does.
    pub async fn credentials(&self, kubeconfig: String) -> Result<()> {
        let (secrets, name) =
            (api::<Secret>(self.context, self.resource), format!("{}-kubeconfig", self.resource.name_any()));
        let owner = self.resource.controller_owner_ref(&());
        if let Some(secret) = secrets.get_opt(&name).await? {
            if !secret
                .owner_references()
                .iter()
                .any(|theirs| theirs.api_version == API_VERSION && theirs.name == self.resource.name_any())
            {
                return Err(Error::failed(
                    format!("the Secret `{name}` exists, and is not this resource's"),
                    "remove it, or rename the resource",
                )
                .into());
            }
            let value = secret.data.as_ref().and_then(|data| data.get("value"));
            if value.is_some_and(|value| value.0 == kubeconfig.as_bytes())
                && secret.owner_references().first() == owner.as_ref()
            {
                return Ok(());
            }
        }
        let metadata =
            json!({"name": name, "ownerReferences": [owner], "labels": {"app.kubernetes.io/managed-by": MANAGER}});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"value": k8s_openapi::ByteString(kubeconfig.into_bytes())}});
        secrets.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(secret)).await?;
        Ok(())
    }
}

pub fn api<K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>>(
    context: &Context,
    resource: &Cluster,
) -> Api<K> {
    Api::namespaced(context.client.clone(), &resource.namespace().unwrap_or_default())
}
