//! Objects of any kind in a cluster, and the ledger of those that rkind keeps applied.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim};
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Resource};
use serde_json::{Value, json};

use super::error::Doing;
use super::workload::{Kube, existing};
use super::{Error, Result, labels};
use crate::model::objects::{self, Deployed, Key, Ledger, MANAGER};

const LEDGER: &str = "rkind-manifests";
pub const AT_ONCE: usize = 16;

impl Kube {
    /// The object's path in the API; nothing while its kind is not served.
    pub async fn path_of(&self, object: &Value, key: &Key) -> Result<Option<String>> {
        let version = object["apiVersion"].as_str().and_then(|text| text.rsplit('/').next()).unwrap_or_default();
        let found =
            match existing(pinned_kind(&self.client, &GroupVersionKind::gvk(&key.group, version, &key.kind)).await) {
                Err(kube::Error::Discovery(_)) => None,
                other => other.doing(format_args!("look up the kind of the {key}"))?,
            };
        Ok(found.map(|(resource, abilities)| {
            let namespace = (abilities.scope == Scope::Namespaced).then_some(key.namespace.as_str());
            format!("{}/{}", DynamicObject::url_path(&resource, namespace), key.name)
        }))
    }

    /// Applies on the server, taking over any field that another manager has.
    pub async fn apply(&self, path: &str, object: &Value, key: &Key) -> Result<Value> {
        let (collection, name) = path.rsplit_once('/').unwrap_or_default();
        let request = kube::core::Request::new(collection).patch(
            name,
            &PatchParams::apply(MANAGER).force().validation_strict(),
            &Patch::Apply(object),
        );
        let action = format!("apply the {key}");
        match self.client.request(request.map_err(kube::Error::BuildRequest).doing(&action)?).await {
            // A field that the kind lacks is reported as the server's own failure.
            Err(kube::Error::Api(status))
                if [400, 403, 404, 422].contains(&status.code) || status.message.contains("typed patch") =>
            {
                // The server quotes the values that it refuses.
                let why = if key.kind == "Secret" {
                    format!("status {}; quote each value, and check the keys", status.code)
                } else {
                    status.message.clone()
                };
                Err(Error::failed(format!("cannot {action}: {why}"), "correct the manifest"))
            }
            other => other.doing(&action),
        }
    }

    /// Nothing if there is no such object.
    pub async fn call(&self, method: http::Method, path: &str) -> Result<Option<Value>> {
        let request =
            http::Request::builder().method(method).uri(path).body(Vec::new()).map_err(kube::Error::HttpError);
        existing(async { self.client.request(request?).await }.await).doing(format_args!("reach `{path}`"))
    }

    pub async fn write_ledger(&self, ledger: &Ledger) -> Result<()> {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": LEDGER}, "data": {"ledger": labels::to_json(ledger)}});
        let maps: Api<ConfigMap> = self.system();
        maps.patch(LEDGER, &PatchParams::apply(MANAGER).force(), &Patch::Apply(object))
            .await
            .doing("write the list of applied objects")
            .map(drop)
    }

    pub async fn deployed(&self) -> Result<Deployed> {
        let stored = self.system::<ConfigMap>().get_opt(LEDGER).await.doing("read the list of applied objects")?;
        let ledger: Ledger =
            stored.and_then(|map| serde_json::from_str(map.data?.get("ledger")?).ok()).unwrap_or_default();
        let look = async |entry: &objects::Entry| {
            let (key, call) = (&entry.key, self.call(http::Method::GET, &entry.path));
            match call.await {
                Ok(Some(object)) => (
                    objects::owned_fields(&object) != entry.fields,
                    objects::unready(&object).map(|why| format!("the {key} {why}")),
                ),
                // A finished Job may be removed by its own time to live, and must not run again for that.
                Ok(None) => (key.kind != "Job", None),
                // Its webhook or API may be down, which corrected manifests must be able to mend.
                Err(error) => (false, Some(error.to_string())),
            }
        };
        let mut claim_owners = Vec::new();
        if !ledger.entries.is_empty() {
            let claims = Api::<PersistentVolumeClaim>::all(self.client.clone())
                .list_metadata(&Default::default())
                .await
                .doing("list claims")?;
            claim_owners.extend(
                claims
                    .into_iter()
                    .flat_map(|claim| claim.metadata.owner_references)
                    .flatten()
                    .map(|owner| (owner.kind, owner.name)),
            );
        }
        let found: Vec<_> = futures::stream::iter(&ledger.entries).map(look).buffered(AT_ONCE).collect().await;
        Ok(Deployed {
            drifted: found.iter().any(|(drifted, _)| *drifted),
            unready: found.into_iter().filter_map(|(_, why)| why).collect(),
            claim_owners,
            ledger,
        })
    }
}
