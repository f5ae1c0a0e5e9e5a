//! A lock on the engine, which needs no image and frees soon after its holder dies.
//!
//! Creating a volume whose name exists returns the first creator's labels, which makes it a
//! compare-and-swap. The holder creates the next numbered volume every two seconds, and removes the last.
//! Whoever sees the number stand still takes the next one for itself. No clocks are compared.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::engine::Engine;
use super::labels::{self, Purpose};
use super::progress::Progress;
use super::{Error, Result, random_id};

const RENEWAL: Duration = Duration::from_secs(2);
const EXPIRY: Duration = Duration::from_secs(6);

#[derive(Clone)]
struct Lease {
    engine: Engine,
    key: String,
    cluster: String,
    holder: String,
}

/// Runs `work` while holding the lock named `key`, on behalf of `cluster`. If the lock is lost, the work is dropped.
pub fn hold<T>(
    engine: &Engine,
    key: &str,
    cluster: &str,
    progress: &Progress,
    work: impl Future<Output = Result<T>>,
) -> impl Future<Output = Result<T>> {
    hold_boxed(engine, key, cluster, progress, Box::pin(work))
}

async fn hold_boxed<T>(
    engine: &Engine,
    key: &str,
    cluster: &str,
    progress: &Progress,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let lease = Lease { engine: engine.clone(), key: key.to_owned(), cluster: cluster.to_owned(), holder: random_id() };
    let number = lease.acquire(progress).await?;
    let (release, released) = oneshot::channel::<()>();
    let (end, mut ended) = oneshot::channel();
    // A task of its own, so that the lock is also given up when this future is dropped.
    engine.tidy(async move { drop(end.send(lease.renew(number, released).await)) });
    let outcome = tokio::select! {
        outcome = work => outcome,
        Ok(Err(error)) = &mut ended => return Err(error),
    };
    drop(release);
    let _ = ended.await;
    outcome
}

/// Removes the locks that a killed run for `cluster` left, by taking each and giving it up.
pub async fn clear_stale(engine: &Engine, cluster: &str, progress: &Progress) -> Result<()> {
    let volumes = engine.volumes(&format!("{}={cluster}", labels::CLUSTER)).await?;
    let keys: std::collections::BTreeSet<&String> =
        volumes.iter().filter_map(|volume| volume.labels.get(labels::LOCK)).collect();
    let own = cluster_key(cluster);
    let others = keys.into_iter().filter(|key| **key != own);
    futures::future::try_join_all(others.map(|key| hold(engine, key, cluster, progress, async { Ok(()) })))
        .await
        .map(drop)
}

pub fn cluster_key(cluster: &str) -> String {
    format!("cluster_{cluster}")
}

impl Lease {
    fn volume(&self, number: u64) -> String {
        Purpose::Lock.name(&[&self.key, &number.to_string()])
    }

    async fn numbers(&self) -> Result<Vec<u64>> {
        let volumes = self.engine.volumes(&format!("{}={}", labels::LOCK, self.key)).await?;
        Ok(volumes.iter().filter_map(|volume| volume.name.rsplit('_').nth(1)?.parse().ok()).collect())
    }

    /// Whoever has the highest number holds the lock.
    async fn claim(&self, number: u64) -> Result<bool> {
        let marks = [(labels::LOCK, self.key.as_str()), (labels::CLUSTER, &self.cluster), (labels::RUN, &self.holder)];
        let volume = self.engine.create_volume(&self.volume(number), Purpose::Lock.labels(&marks)).await?;
        if volume.labels.get(labels::RUN) != Some(&self.holder) {
            return Ok(false);
        }
        let numbers = self.numbers().await?;
        let is_highest = numbers.iter().all(|other| *other <= number);
        for outdated in numbers.into_iter().filter(|other| if is_highest { *other < number } else { *other == number })
        {
            self.engine.remove_volume(&self.volume(outdated)).await?;
        }
        Ok(is_highest)
    }

    async fn acquire(&self, progress: &Progress) -> Result<u64> {
        let (began, mut waiting) = (Instant::now(), None);
        let (mut seen, mut since) = (None, began);
        loop {
            let asked = Instant::now();
            let highest = self.numbers().await?.into_iter().max();
            if highest != seen {
                (seen, since) = (highest, Instant::now());
            }
            let next = highest.map_or(0, |number| number + 1);
            // A slow engine is slow for the holder too.
            let is_free = highest.is_none() || since.elapsed() > EXPIRY + asked.elapsed() * 10;
            if is_free && self.claim(next).await? {
                waiting.into_iter().for_each(super::progress::Activity::done);
                return Ok(next);
            }
            if began.elapsed() > RENEWAL && waiting.is_none() {
                waiting = Some(
                    progress.begin(format!("wait for another rkind to finish with the {}", self.key.replace('_', " "))),
                );
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn renew(&self, mut number: u64, mut released: oneshot::Receiver<()>) -> Result<()> {
        while tokio::time::timeout(RENEWAL, &mut released).await.is_err() {
            number += 1;
            if !self.claim(number).await? {
                return Err(Error::failed(
                    "another rkind took over the lock while this one stood still",
                    "apply again",
                ));
            }
        }
        self.engine.remove_volume(&self.volume(number)).await
    }
}
