//! The loop's progress, in Kubernetes's terms.

use std::collections::HashMap;

use futures::StreamExt;
use kube::runtime::events::EventType;

use super::pacing::Pulse;
use super::report::Report;
use crate::effects::progress::{Event, Progress};
use crate::model::status::Phase;

/// Runs `work`, and beside it turns its progress into Events and, if `in_status`, into conditions.
pub async fn narrated<T>(
    report: &Report<'_>,
    pulse: &Pulse,
    in_status: bool,
    work: impl AsyncFnOnce(&Progress) -> T,
) -> T {
    let (sender, mut events) = futures::channel::mpsc::unbounded();
    let work = async {
        let closer = sender.clone();
        let outcome = work(&Progress::new(move |event| drop(sender.unbounded_send(event)))).await;
        closer.close_channel();
        outcome
    };
    let narrate = async {
        let mut titles = HashMap::new();
        while let Some(event) = events.next().await {
            pulse.notify_one();
            let message = match event {
                Event::Began { id, title } => {
                    let title = titles.entry(id).or_insert(title).clone();
                    (titles.len() == 1).then_some(title)
                }
                Event::Detail { id, text, passing: false } => titles.get(&id).map(|title| format!("{title}: {text}")),
                Event::Ended { id, done } => {
                    if let Some(title) = titles.remove(&id).filter(|title| done && !title.starts_with("wait")) {
                        report.event(EventType::Normal, "Changed", &title).await;
                    }
                    None
                }
                Event::Warning(text) => {
                    report.event(EventType::Warning, "Warning", &text).await;
                    None
                }
                _ => None,
            };
            if let Some(message) = message.filter(|_| in_status)
                && let Err(error) = report.phase(Phase::Reconciling, "Progressing", &message).await
            {
                tracing::warn!("cannot write the status: {error}");
            }
        }
    };
    tokio::join!(work, narrate).0
}
