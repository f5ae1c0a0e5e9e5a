//! Keeps passes from crowding the engine, and a failing cluster from being tried without pause.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

const FIRST_RETRY: Duration = Duration::from_secs(5);
/// Also how often a converged cluster is looked at, in case an event was missed.
pub const RESYNC: Duration = Duration::from_secs(300);

/// Beats whenever a pass gets on.
pub type Pulse = tokio::sync::Notify;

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

    /// A create keeps its place while it gets on, and other work for a moment, so that a stuck cluster holds up no other.
    pub async fn in_turn<T>(&self, is_new: bool, work: impl AsyncFnOnce(&Pulse) -> T) -> T {
        let (place, pulse) = (if is_new { &self.creates } else { &self.looks }.acquire().await, Pulse::new());
        let has_had_its_turn = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            while is_new && tokio::time::timeout(Duration::from_secs(60), pulse.notified()).await.is_ok() {}
        };
        // Made only now, and on the heap: it is large, and many may be waiting.
        let mut work = Box::pin(work(&pulse));
        tokio::select! {
            outcome = &mut work => return outcome,
            () = has_had_its_turn => drop(place),
        }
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

    pub fn end_pause(&self, cluster: &str) {
        self.failures().remove(cluster);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{Instant, sleep};

    use super::Pacing;

    /// How many seconds a second create and a running cluster wait, behind a create that takes 300 and beats for `beats`.
    async fn waits(beats: u32) -> (u64, u64) {
        let (pacing, began) = (Pacing::new(1), Instant::now());
        let long = pacing.in_turn(true, async |pulse| {
            for second in 0..300 {
                sleep(Duration::from_secs(1)).await;
                if second < beats {
                    pulse.notify_one();
                }
            }
        });
        let waiter = |is_new| pacing.in_turn(is_new, async |_| began.elapsed().as_secs());
        let ((), create, running) = tokio::join!(biased; long, waiter(true), waiter(false));
        (create, running)
    }

    #[test]
    fn the_pause_doubles_up_to_a_limit_until_an_edit_or_a_success() {
        let pacing = Pacing::new(1);
        let pauses = [1, 1, 1, 1, 1, 1, 1, 2, 2].map(|revision| pacing.failed("dev", Some(revision)).as_secs());
        assert_eq!(pauses, [5, 10, 20, 40, 80, 160, 300, 5, 10]);
        assert_eq!([2, 3].map(|revision| pacing.pause_left("dev", Some(revision)).is_some()), [true, false]);
        pacing.end_pause("dev");
        assert_eq!(pacing.pause_left("dev", Some(2)), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_create_holds_up_only_other_creates_and_only_while_it_gets_on() {
        assert_eq!([waits(300).await, waits(10).await], [(300, 0), (70, 0)]);
    }
}
