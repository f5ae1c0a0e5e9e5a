//! Waiting for a cluster that is on its way up. The run's timeout bounds every wait.

use std::time::Duration;

use super::progress::Activity;
use super::{Error, Result};

const PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Repeats `attempt` until it succeeds or fails for good, and shows what it is waiting for.
pub async fn persist<T>(activity: &Activity, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let began = tokio::time::Instant::now();
    loop {
        let tried = tokio::time::Instant::now();
        match attempt().await {
            Err(error) if error.may_pass() && began.elapsed() < Duration::from_secs(10) => {
                activity.passing_detail(error)
            }
            Err(error) if error.may_pass() => activity.detail(error),
            outcome => return outcome,
        }
        // A quick start is asked often, and a slow host is left to work.
        let waited = tried - began;
        let rest = (tried.elapsed() * 3).min((waited / 10).max(PAUSE * 5));
        tokio::time::sleep((waited / 50).max(rest).clamp(PAUSE, LONGEST_PAUSE)).await;
    }
}

/// A failure for [`persist`] to wait out, unless the condition holds.
pub fn expect(holds: bool, otherwise: impl ToString) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::NotYet(otherwise.to_string())) }
}
