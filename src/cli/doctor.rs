//! `doctor`.

use anyhow::{Result, ensure};

use super::args::{Doctor, Format};
use super::console::print;
use super::{App, Reported, table};
use crate::effects::{Error, doctor};
use crate::model::diagnosis::{Finding, Verdict};

impl App {
    pub(super) async fn doctor(&self, arguments: &Doctor) -> Result<()> {
        let (request, _) = self.request(arguments.path.clone(), None, arguments.image.as_deref())?;
        let findings = match self.engine().await {
            Ok(engine) => doctor::examine(engine, &request).await?,
            Err(error) => {
                let fix = error.downcast_ref::<Error>().and_then(Error::fix).unwrap_or_default();
                vec![Finding {
                    check: "engine",
                    verdict: Verdict::Error,
                    seen: error.to_string(),
                    needed: "Docker or Podman".into(),
                    fix,
                }]
            }
        };
        match arguments.output.output.unwrap_or(Format::Table) {
            Format::Table => print(
                &findings
                    .iter()
                    .map(|finding| {
                        format!("{:8}{}\n", finding.verdict, finding.to_string().replace('\n', "\n        "))
                    })
                    .collect::<String>(),
            )?,
            format => {
                table::show(format, &findings, ["CHECK"], findings.iter().map(|finding| [finding.check.to_owned()]))?
            }
        }
        ensure!(findings.iter().all(|finding| finding.verdict != Verdict::Error), Reported);
        Ok(())
    }
}
