//! Keeps passes from crowding the engine, and a failing cluster from being tried without pause.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

const FIRST_RETRY: Duration = Duration::from_secs(5);
/// Also how often a converged cluster is looked at, in case an event was missed.
pub const RESYNC: Duration = Duration::from_secs(300);

struct Failure {
    revision: Option<u64>,
    pause: Duration,
    at: Instant,
}

pub struct Pacing {
    creates: Semaphore,
    looks: Semaphore,
    failures: Mutex<HashMap<String, Failure>>,
}

impl Pacing {
    pub fn new(concurrent_creates: usize) -> Self {
        Self { creates: Semaphore::new(concurrent_creates), looks: Semaphore::new(8), failures: Mutex::default() }
    }

    /// Work gives up its place after a while, so that a stuck cluster holds up no other.
    pub async fn in_turn<T>(&self, is_new: bool, work: impl AsyncFnOnce() -> T) -> T {
        let (queue, longest) =
            if is_new { (&self.creates, Duration::from_secs(60)) } else { (&self.looks, Duration::from_secs(1)) };
        let place = queue.acquire().await;
        // Made only now, and on the heap: it is large, and many may be waiting.
        let mut work = Box::pin(work());
        if let Ok(outcome) = tokio::time::timeout(longest, &mut work).await {
            return outcome;
        }
        drop(place);
        work.await
    }

    fn failures(&self) -> MutexGuard<'_, HashMap<String, Failure>> {
        self.failures.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What is left of the pause after a failure. A failing node's own events must not cut it short; an edit does.
    pub fn pause_left(&self, cluster: &str, revision: Option<u64>) -> Option<Duration> {
        self.failures()
            .get(cluster)
            .filter(|failure| failure.revision == revision)
            .and_then(|failure| failure.pause.checked_sub(failure.at.elapsed()))
    }

    pub fn failed(&self, cluster: &str, revision: Option<u64>) -> Duration {
        let mut failures = self.failures();
        let pause = failures
            .get(cluster)
            .filter(|failure| failure.revision == revision)
            .map_or(FIRST_RETRY, |failure| (failure.pause * 2).min(RESYNC));
        failures.insert(cluster.to_owned(), Failure { revision, pause, at: Instant::now() });
        pause
    }

    pub fn succeeded(&self, cluster: &str) {
        self.failures().remove(cluster);
    }
}
