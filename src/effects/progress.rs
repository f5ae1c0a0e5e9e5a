//! The core reports what it is doing; a front draws it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::model::problem::Problem;

#[derive(Clone, Debug)]
pub enum Event {
    Began {
        id: u64,
        title: String,
    },
    /// What an activity is doing or waiting for now. A passing one, such as a percentage, is not worth a line.
    Detail {
        id: u64,
        text: String,
        passing: bool,
    },
    Ended {
        id: u64,
        done: bool,
    },
    Note(String),
    Warning(String),
    Problem(Problem),
}

#[derive(Clone)]
pub struct Progress {
    report: Arc<dyn Fn(Event) + Send + Sync>,
    open: Arc<Mutex<BTreeMap<u64, (String, String)>>>,
}

impl Progress {
    pub fn new(report: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { report: Arc::new(report), open: Arc::default() }
    }

    pub fn report(&self, event: Event) {
        (self.report)(event);
    }

    pub fn begin(&self, title: impl ToString) -> Activity {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (id, title) = (NEXT.fetch_add(1, Ordering::Relaxed), title.to_string());
        self.open().insert(id, (title.clone(), String::new()));
        self.report(Event::Began { id, title });
        Activity { progress: self.clone(), id, done: false, was_passing: false.into() }
    }

    /// The activities that have not ended, each with what it waits for.
    pub fn pending(&self) -> Vec<String> {
        self.open()
            .values()
            .map(|(title, detail)| if detail.is_empty() { title.clone() } else { format!("{title}: {detail}") })
            .collect()
    }

    fn open(&self) -> MutexGuard<'_, BTreeMap<u64, (String, String)>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Ends when dropped, so that every way out is reported.
pub struct Activity {
    progress: Progress,
    id: u64,
    done: bool,
    was_passing: AtomicBool,
}

impl Activity {
    pub fn detail(&self, text: impl ToString) {
        self.update(text.to_string(), false);
    }

    /// For what is not worth a line or a write of its own.
    pub fn passing_detail(&self, text: impl ToString) {
        self.update(text.to_string(), true);
    }

    fn update(&self, text: String, passing: bool) {
        let old = self.progress.open().get_mut(&self.id).map(|(_, detail)| std::mem::replace(detail, text.clone()));
        if self.was_passing.swap(passing, Ordering::Relaxed) && !passing || old.as_ref() != Some(&text) {
            self.progress.report(Event::Detail { id: self.id, text, passing });
        }
    }

    pub fn done(mut self) {
        self.done = true;
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        self.progress.open().remove(&self.id);
        self.progress.report(Event::Ended { id: self.id, done: self.done });
    }
}
