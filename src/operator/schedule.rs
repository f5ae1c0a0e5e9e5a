//! When a resource gets a pass: the finalizer, pauses after failures, and its time to live.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::controller::Action;
use kube::runtime::events::EventType;
use kube::runtime::finalizer::{self, finalizer};
use kube::runtime::reflector::ObjectRef;

use super::owned::Owned;
use super::report::Report;
use super::{Context, pass, revision};
use crate::effects::now;
use crate::model::api::Cluster;
use crate::model::resource::time_left;

const FINALIZER: &str = "rkind.dev/cluster";

/// The failure is in the status already.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Failed(anyhow::Error);

pub async fn run(resource: Arc<Cluster>, context: Arc<Context>) -> Action {
    let (name, began) = (context.permissions.cluster_name(&resource), Instant::now());
    let owned = Owned { context: &context, resource: &resource };
    let after = |pause: Duration| {
        let left = time_left(&resource, now()).map(|left| left.max(Duration::from_secs(1)));
        Action::requeue(pause.min(left.unwrap_or(pause)))
    };
    if time_left(&resource, now()) == Some(Duration::ZERO) {
        if let Err(error) = expire(owned).await {
            tracing::warn!(resource = context.permissions.owner(&resource), "cannot delete it: {error}");
        }
        return Action::requeue(Duration::from_secs(10));
    }
    if let Some(left) = context.pacing.pause_left(&name, revision(&resource)) {
        return after(left);
    }
    let handle = async |event| {
        let is_deleted = matches!(event, finalizer::Event::Cleanup(_));
        let has_no_nodes = resource.status.as_ref().is_none_or(|status| status.nodes.is_empty());
        let work = context
            .pacing
            .in_turn(has_no_nodes && !is_deleted, async |pulse| pass::run(owned, is_deleted, pulse).await);
        tokio::select! {
            outcome = work => outcome.map(after).map_err(Failed),
            () = superseded(&context, &resource), if !is_deleted => Ok(Action::requeue(Duration::ZERO)),
        }
    };
    match finalizer(&owned.api(), FINALIZER, resource.clone(), handle).await {
        Ok(action) => {
            context.pacing.end_pause(&name);
            context.metrics.count_pass("success", began.elapsed());
            action
        }
        Err(error) => {
            tracing::warn!(resource = context.permissions.owner(&resource), "{error}");
            context.metrics.count_pass("failure", began.elapsed());
            after(context.pacing.failed(&name, revision(&resource)))
        }
    }
}

/// The preconditions spare a resource whose `ttl` has just been raised.
async fn expire(owned @ Owned { resource, .. }: Owned<'_>) -> anyhow::Result<()> {
    let preconditions = Preconditions { uid: resource.uid(), resource_version: resource.resource_version() };
    let report = Report::open(owned).await?;
    owned.api::<Cluster>().delete(&resource.name_any(), &DeleteParams::default().preconditions(preconditions)).await?;
    report.event(EventType::Normal, "Expired", "it has outlived its `ttl`, and is deleted").await;
    Ok(())
}

/// Returns when the resource has been edited, deleted or outlived, which a long pass should not sit out.
async fn superseded(context: &Context, resource: &Cluster) {
    let is_same = |current: Arc<Cluster>| revision(&current) == revision(resource);
    while context.store.get(&ObjectRef::from_obj(resource)).is_some_and(is_same)
        && time_left(resource, now()) != Some(Duration::ZERO)
    {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
