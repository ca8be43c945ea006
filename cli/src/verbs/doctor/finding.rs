//! What a check found, and how that is printed.

use anyhow::Result;
use console::style;
use serde::Serialize;

use crate::{
    exit::Exit,
    show::{Stdout, one_line},
};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Skipped,
    Warning,
    Failure,
}

/// One line of `hostq doctor --json`.
#[derive(Serialize)]
pub struct Finding {
    check: &'static str,
    level: Level,
    detail: String,
    fix: Option<String>,
    #[serde(skip)]
    exit: Exit,
}

impl Finding {
    pub fn ok(check: &'static str, detail: impl ToString) -> Self {
        Self { check, level: Level::Ok, detail: detail.to_string(), fix: None, exit: Exit::SUCCESS }
    }

    /// The broker user may not see what the check needs.
    pub fn skipped(check: &'static str, detail: impl ToString) -> Self {
        Self { level: Level::Skipped, ..Self::ok(check, detail) }
    }

    pub fn warning(check: &'static str, detail: impl ToString, fix: impl ToString) -> Self {
        Self { level: Level::Warning, fix: Some(fix.to_string()), ..Self::ok(check, detail) }
    }

    pub fn failure(check: &'static str, detail: impl ToString, fix: impl ToString) -> Self {
        Self { level: Level::Failure, exit: Exit::FAILED, ..Self::warning(check, detail, fix) }
    }

    /// A failure because the broker is unreachable, blocked or refuses.
    pub fn refusal(check: &'static str, detail: impl ToString, fix: impl ToString) -> Self {
        Self { exit: Exit::BROKER, ..Self::failure(check, detail, fix) }
    }
}

/// Prints findings as they come, since the next check may be the one that hangs.
pub struct Report {
    out: Stdout,
    json: bool,
    exit: Exit,
}

impl Report {
    pub fn new(json: bool) -> Self {
        Self { out: Stdout::open(), json, exit: Exit::SUCCESS }
    }

    pub fn add(&mut self, finding: Finding) -> Result<()> {
        self.exit = self.exit.max(finding.exit);
        if self.json {
            self.out.json(&finding)?;
        } else {
            let level = match finding.level {
                Level::Ok => style("ok").green(),
                Level::Skipped => style("skipped").dim(),
                Level::Warning => style("warning").yellow(),
                Level::Failure => style("FAILURE").red(),
            };
            let (check, detail) = (finding.check, one_line(&finding.detail));
            self.out.line(&format!("{level:8} {check:12} {detail}"))?;
            if let Some(fix) = &finding.fix {
                self.out.line(&format!("{:21} fix: {}", "", one_line(fix)))?;
            }
        }
        Ok(self.out.flush()?)
    }

    pub fn add_all(&mut self, findings: impl IntoIterator<Item = Finding>) -> Result<()> {
        findings.into_iter().try_for_each(|finding| self.add(finding))
    }

    pub fn exit(&self) -> Exit {
        self.exit
    }
}
