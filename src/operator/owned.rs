//! Objects that the operator keeps for a resource, in its namespace.

use std::fmt::Debug;

use anyhow::Result;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Context, MANAGER};
use crate::effects::Error;
use crate::model::api::Cluster;
use crate::model::engine_pod::RESOURCE;
use crate::model::names;

/// A digest of what was last applied. The server adds and rewrites too much for the object itself to be compared.
const APPLIED: &str = "rkind.dev/applied";

pub trait Kind:
    Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned
{
}

impl<K> Kind for K where
    K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
{
}

#[derive(Clone, Copy)]
pub struct Owned<'a> {
    pub context: &'a Context,
    pub resource: &'a Cluster,
}

impl Owned<'_> {
    pub fn api<K: Kind>(&self) -> Api<K> {
        Api::namespaced(self.context.client.clone(), &self.resource.namespace().unwrap_or_default())
    }

    /// By name and not by an owner reference, so that a restored resource finds them, and the garbage collector
    /// cannot take a suspended one's data.
    fn owns(&self, object: &impl Kind) -> bool {
        object.annotations().get(RESOURCE) == Some(&self.resource.name_any())
    }

    /// Fails if the name is another's.
    pub async fn get<K: Kind>(&self, name: &str) -> Result<Option<K>> {
        match self.api::<K>().get_opt(name).await? {
            Some(object) if !self.owns(&object) => {
                let message = format!("the {} `{name}` exists, and is not this resource's", K::kind(&()));
                Err(Error::failed(message, "remove it, or rename the resource").into())
            }
            found => Ok(found),
        }
    }

    /// Writes only if `wanted` is not what was last written to `present`.
    pub async fn keep<K: Kind>(&self, present: Option<K>, wanted: Value) -> Result<K> {
        let labels = json!({"app.kubernetes.io/managed-by": MANAGER});
        let metadata = json!({"annotations": {RESOURCE: self.resource.name_any()}, "labels": labels});
        // Merging drops the fields that are null.
        let mut object = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata});
        json_patch::merge(&mut object, &wanted);
        let digest = names::digest(&object);
        if let Some(present) = present.filter(|present| present.annotations().get(APPLIED) == Some(&digest)) {
            return Ok(present);
        }
        object["metadata"]["annotations"][APPLIED] = digest.into();
        let (name, parameters) = (wanted["metadata"]["name"].as_str().unwrap_or_default(), PatchParams::apply(MANAGER));
        Ok(self.api::<K>().patch(name, &parameters.force().validation_strict(), &Patch::Apply(object)).await?)
    }

    /// Returns whether it is gone.
    pub async fn remove<K: Kind>(&self, name: &str) -> Result<bool> {
        let Some(object) = self.api::<K>().get_opt(name).await?.filter(|object| self.owns(object)) else {
            return Ok(true);
        };
        if object.meta().deletion_timestamp.is_none() {
            self.api::<K>().delete(name, &DeleteParams::foreground()).await?;
        }
        Ok(false)
    }
}
