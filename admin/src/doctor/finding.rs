//! What a check found.

use serde::Serialize;

/// How a check ended.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// It passed.
    Ok,
    /// It could not be made.
    Skipped,
    /// hostq works, but something should be changed.
    Warning,
    /// hostq does not work as it should.
    Failure,
}

/// One line of `hostq doctor --json`.
#[derive(Serialize)]
pub struct Finding {
    /// What was checked.
    pub check: &'static str,
    /// How that ended.
    pub level: Level,
    /// What was found.
    pub detail: String,
    /// What to do about it.
    pub fix: Option<String>,
    /// Whether it failed because the broker is unreachable, blocked or refuses.
    #[serde(skip)]
    pub is_from_broker: bool,
}

impl Finding {
    pub(super) fn ok(check: &'static str, detail: impl ToString) -> Self {
        Self {
            check,
            level: Level::Ok,
            detail: detail.to_string(),
            fix: None,
            is_from_broker: false,
        }
    }

    /// The broker user may not see what the check needs.
    pub(super) fn skipped(check: &'static str, detail: impl ToString) -> Self {
        Self { level: Level::Skipped, ..Self::ok(check, detail) }
    }

    pub(super) fn warning(check: &'static str, detail: impl ToString, fix: impl ToString) -> Self {
        Self { level: Level::Warning, fix: Some(fix.to_string()), ..Self::ok(check, detail) }
    }

    pub(super) fn failure(check: &'static str, detail: impl ToString, fix: impl ToString) -> Self {
        Self { level: Level::Failure, ..Self::warning(check, detail, fix) }
    }

    /// A failure because the broker is unreachable, blocked or refuses.
    pub(super) fn refusal(check: &'static str, detail: impl ToString, fix: impl ToString) -> Self {
        Self { is_from_broker: true, ..Self::failure(check, detail, fix) }
    }
}
