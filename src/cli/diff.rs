//! `diff`.

use std::fmt::Write;

use anyhow::Result;
use futures::future::join_all;

use super::App;
use super::args::Input;
use super::console::print;
use crate::effects::reconcile::{self, Assessment};
use crate::model::api::Derived;

impl App {
    /// Returns whether there are changes.
    pub(super) async fn diff(&self, input: &Input, allow_data_loss: bool) -> Result<bool> {
        let (mut clusters, mut differs) = (self.load(input)?, false);
        for suspended in clusters.extract_if(.., |loaded| loaded.request.spec.suspend) {
            print(&format!("{}: suspended\n", suspended.request.name))?;
        }
        let engine = self.engine().await?;
        let assessments =
            join_all(clusters.iter().map(|loaded| reconcile::assess(engine, &loaded.request, allow_data_loss))).await;
        for (loaded, assessment) in clusters.iter().zip(assessments) {
            let assessment = assessment.map_err(|error| self.console.located(error, Some(&loaded.origin)))?;
            assessment.warnings.iter().for_each(|warning| self.console.problem(warning, Some(&loaded.origin)));
            differs |= !assessment.plan.is_empty();
            print(&describe(&assessment)?)?;
        }
        Ok(differs)
    }
}

fn describe(Assessment { desired, plan, .. }: &Assessment) -> Result<String> {
    if plan.is_empty() {
        return Ok(format!("{}: no changes\n", desired.name()));
    }
    let mut text = format!("{}:\n", desired.name());
    for step in plan.steps() {
        writeln!(text, "  {} {step}", step.sign())?;
    }
    for blocked in &plan.blocked {
        writeln!(text, "  ! {blocked}\n    fix: {}", blocked.fix())?;
    }
    Ok(text + &reasons(&desired.derived))
}

pub fn reasons(derived: &Derived) -> String {
    let lines = derived
        .reasons
        .iter()
        .map(|reason| format!("    {} is {}: {}\n", reason.setting, reason.value, reason.because));
    ["  derived:\n".to_owned()].into_iter().chain(lines).collect()
}
