//! Standard error: live progress on a terminal, and plain lines elsewhere.

use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::Reported;
use crate::effects::Error;
use crate::effects::progress::{Event, Progress};
use crate::model::manifest::{Diagnostic, Origin};
use crate::model::problem::{Problem, Severity};

/// Writes a result. A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(anyhow::anyhow!("cannot write the output: {error}"))
        }
        _ => Ok(()),
    }
}

#[derive(Clone)]
pub struct Console {
    quiet: bool,
    timeline: bool,
    /// Present on a terminal.
    live: Option<MultiProgress>,
    began: Instant,
    /// A problem may be found when a file is read, and again when it is applied.
    shown: Arc<Mutex<Vec<String>>>,
}

struct Line {
    title: String,
    began: Instant,
    spinner: Option<ProgressBar>,
}

impl Console {
    pub fn new(quiet: bool, timeline: bool) -> Self {
        let is_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        let live = (std::io::stderr().is_terminal() && !is_plain && !quiet && !timeline).then(MultiProgress::new);
        Self { quiet, timeline, live, began: Instant::now(), shown: Arc::default() }
    }

    fn write(&self, text: &str) {
        let stamp = if self.timeline { format!("{:7.3} ", self.began.elapsed().as_secs_f64()) } else { String::new() };
        let write = || drop(writeln!(std::io::stderr(), "{stamp}{text}"));
        self.live.as_ref().map_or_else(write, |live| live.suspend(write));
    }

    fn paint(&self, colour: u8, text: &str) -> String {
        if self.live.is_some() { format!("\x1b[1;{colour}m{text}\x1b[0m") } else { text.to_owned() }
    }

    pub fn note(&self, text: &str) {
        if !self.quiet {
            self.write(text);
        }
    }

    pub fn warning(&self, text: &str) {
        self.note(&format!("{}: {text}", self.paint(33, "warning")));
    }

    pub fn error(&self, error: &anyhow::Error) {
        if !error.is::<Reported>() {
            let fix = error
                .downcast_ref::<Error>()
                .and_then(Error::fix)
                .map(|fix| format!("\n  fix: {fix}"))
                .unwrap_or_default();
            let causes = error.chain().scan(false, |is_ours, cause| {
                (!std::mem::replace(is_ours, cause.is::<Error>())).then(|| cause.to_string())
            });
            self.write(&format!("{}: {}{fix}", self.paint(31, "error"), causes.collect::<Vec<_>>().join(": ")));
        }
    }

    pub fn diagnostic(&self, diagnostic: &Diagnostic) {
        let text = diagnostic.render(self.live.is_some());
        let mut shown = self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        if diagnostic.problem.severity == Severity::Error || !self.quiet && !shown.contains(&text) {
            self.write(&text);
            shown.push(text);
        }
    }

    pub fn problem(&self, problem: &Problem, origin: Option<&Origin>) {
        match origin {
            Some(origin) => self.diagnostic(&origin.locate(problem.clone())),
            None if problem.severity == Severity::Error => self.error(&anyhow::anyhow!("{problem}")),
            None => self.warning(&problem.to_string()),
        }
    }

    /// Shows problems with a spec at their place in its file.
    pub fn located(&self, error: Error, origin: Option<&Origin>) -> anyhow::Error {
        let Error::Invalid(problems) = error else { return error.into() };
        problems.iter().for_each(|problem| self.problem(problem, origin));
        Reported.into()
    }

    pub fn progress(&self, cluster: &str, origin: Option<&Origin>) -> Progress {
        let (console, cluster, origin, lines) =
            (self.clone(), cluster.to_owned(), origin.cloned(), Mutex::new(HashMap::new()));
        Progress::new(move |event| {
            console.show(event, &cluster, origin.as_ref(), &mut lines.lock().unwrap_or_else(PoisonError::into_inner))
        })
    }

    fn show(&self, event: Event, cluster: &str, origin: Option<&Origin>, lines: &mut HashMap<u64, Line>) {
        match event {
            Event::Began { id, title } => {
                let title = format!("{cluster}: {title}");
                let spinner = self.live.as_ref().map(|live| spin(live, &title));
                if spinner.is_none() {
                    self.note(&format!("{title} ..."));
                }
                lines.insert(id, Line { title, began: Instant::now(), spinner });
            }
            Event::Detail { id, text, passing } => match lines.get(&id) {
                Some(Line { spinner: Some(spinner), .. }) => spinner.set_message(text),
                Some(line) if self.timeline || !passing => self.note(&format!("{}: {text}", line.title)),
                _ => {}
            },
            Event::Ended { id, done } => {
                let Some(Line { title, began, spinner }) = lines.remove(&id) else { return };
                let seconds = began.elapsed().as_secs_f64();
                match spinner {
                    Some(spinner) => {
                        spinner.finish_and_clear();
                        self.note(&format!(
                            "{} {title} ({seconds:.1}s)",
                            if done { self.paint(32, "✓") } else { self.paint(31, "✗") }
                        ));
                    }
                    None if done => self.note(&format!("{title}: done in {seconds:.1}s")),
                    None => {}
                }
            }
            Event::Note(text) => self.note(&format!("{cluster}: {text}")),
            Event::Warning(text) => self.warning(&text),
            Event::Problem(problem) => self.problem(&problem, origin),
        }
    }
}

fn spin(live: &MultiProgress, title: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner:.cyan} {prefix} {wide_msg:.dim}").expect("the template is valid");
    let spinner = live.add(ProgressBar::new_spinner().with_style(style).with_prefix(title.to_owned()));
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}
