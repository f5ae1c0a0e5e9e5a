//! Applies the spec's manifests, and prunes what has left them.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::Stage;
use crate::effects::objects::AT_ONCE;
use crate::effects::progress::Activity;
use crate::effects::retry::persist;
use crate::effects::workload::Kube;
use crate::effects::{Error, Result};
use crate::model::objects::{self, Entry, Key, Ledger};

/// How long a kind may take to be served, once its definition or its controller is there.
const UNKNOWN_KIND: Duration = Duration::from_secs(30);

impl Stage<'_> {
    pub(super) async fn deploy(&self, activity: &Activity) -> Result<()> {
        let (kube, wanted) = (self.kube(activity).await?, self.desired.objects.as_deref().unwrap_or_default());
        let old = self.inventory.workload.as_ref().map(|workload| workload.deployed.ledger.clone()).unwrap_or_default();
        let (mut ledger, mut applied) = (Ledger { digest: String::new(), ..old.clone() }, Vec::new());
        for round in in_rounds(wanted) {
            let entries = locate(kube, &round, &old, activity).await?;
            // Listed before they are made, so that a kill leaves none behind unknown.
            ledger.entries.extend(
                entries.iter().filter(|entry| !old.entries.iter().any(|known| known.is_for(&entry.key))).cloned(),
            );
            persist(activity, async || kube.write_ledger(&ledger).await).await?;
            applied.extend(apply(kube, &round, entries, activity).await?);
        }
        let mut outdated: Vec<&Entry> = old.outdated(wanted).collect();
        outdated.sort_by_key(|entry| std::cmp::Reverse(entry.key.rank()));
        for entry in outdated {
            let path = format!("{}?propagationPolicy=Background", entry.path);
            persist(activity, async || kube.call(http::Method::DELETE, &path).await).await?;
        }
        let ledger = Ledger { digest: Ledger::digest_of(wanted), entries: applied };
        persist(activity, async || kube.write_ledger(&ledger).await).await
    }
}

/// For objects that are not kept in the ledger.
pub(super) async fn apply_all(kube: &Kube, objects: &[Value], activity: &Activity) -> Result<()> {
    for round in in_rounds(objects) {
        apply(kube, &round, locate(kube, &round, &Ledger::default(), activity).await?, activity).await?;
    }
    Ok(())
}

pub(super) fn in_rounds(objects: &[Value]) -> Vec<Vec<(Key, &Value)>> {
    let mut keyed: Vec<(Key, &Value)> = objects.iter().filter_map(|object| Some((Key::of(object)?, object))).collect();
    keyed.sort_by_key(|(key, _)| key.rank());
    keyed.chunk_by(|a, b| a.0.rank() == b.0.rank()).map(<[_]>::to_vec).collect()
}

async fn locate(kube: &Kube, round: &[(Key, &Value)], known: &Ledger, activity: &Activity) -> Result<Vec<Entry>> {
    let began = tokio::time::Instant::now();
    let locate = async |(key, object): &(Key, &Value)| {
        let unknown = format!("the cluster has no kind `{}` in {}, for the {key}", key.kind, object["apiVersion"]);
        let attempt = async || match kube.path_of(object, key).await? {
            Some(path) => {
                let adopted = match known.entries.iter().find(|entry| entry.is_for(key)) {
                    Some(entry) => entry.adopted,
                    None => kube.call(http::Method::GET, &path).await?.is_some(),
                };
                Ok(Entry { key: key.clone(), path, fields: String::new(), adopted })
            }
            None if began.elapsed() < UNKNOWN_KIND => Err(Error::NotYet(unknown.clone())),
            None => Err(Error::failed(&unknown, "correct it, or add its CustomResourceDefinition to `manifests`")),
        };
        persist(activity, attempt).await
    };
    futures::stream::iter(round).map(locate).buffered(AT_ONCE).try_collect().await
}

async fn apply(kube: &Kube, round: &[(Key, &Value)], entries: Vec<Entry>, activity: &Activity) -> Result<Vec<Entry>> {
    let apply = async |((key, object), entry): (&(Key, &Value), Entry)| {
        let applied = persist(activity, async || kube.apply(&entry.path, object, key).await).await?;
        Ok(Entry { fields: objects::owned_fields(&applied), ..entry })
    };
    futures::stream::iter(round.iter().zip(entries)).map(apply).buffered(AT_ONCE).try_collect().await
}
