//! Small pieces that several pages use.

use std::{collections::BTreeMap, fmt::Display};

use hostq_producer::{JobSummary, State, Timestamp};
use hostq_shared::{
    text::{printable, shortened},
    wire::is_failure,
};
use maud::{Markup, html};
use url::form_urlencoded;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tone {
    Good,
    Bad,
    Warning,
    Active,
    Waiting,
    Quiet,
}

impl Tone {
    pub(super) fn of(state: State) -> Self {
        match state {
            State::Succeeded => Self::Good,
            State::Running => Self::Active,
            _ if is_failure(state) => Self::Bad,
            _ if state.is_final() => Self::Quiet,
            _ => Self::Waiting,
        }
    }

    /// The style sheet gives each class a colour and a symbol of its own.
    pub(super) fn class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Bad => "bad",
            Self::Warning => "warning",
            Self::Active => "active",
            Self::Waiting => "waiting",
            Self::Quiet => "quiet",
        }
    }
}

/// Sorts what needs attention first.
pub(super) fn urgency(state: State) -> (u8, State) {
    let rank = match Tone::of(state) {
        Tone::Bad | Tone::Warning => 0,
        Tone::Active => 1,
        Tone::Waiting => 2,
        Tone::Quiet => 3,
        Tone::Good => 4,
    };
    (rank, state)
}

pub(super) fn badge(tone: Tone, text: impl Display) -> Markup {
    html! { span class={ "badge " (tone.class()) } { (text) } }
}

pub(super) fn in_words(state: State) -> String {
    state.as_str().replace('_', " ")
}

pub(super) fn state_badge(state: State) -> Markup {
    badge(Tone::of(state), in_words(state))
}

pub(super) fn counts(counts: &BTreeMap<State, usize>) -> Markup {
    let mut sorted = Vec::from_iter(counts);
    sorted.sort_by_key(|(state, _)| urgency(**state));
    html! {
        span.badges {
            @for (state, tasks) in sorted {
                (badge(Tone::of(*state), format!("{} {}", number(*tasks as u64), in_words(*state)))) " "
            }
        }
    }
}

pub(super) fn tally(states: impl Iterator<Item = State>) -> BTreeMap<State, usize> {
    let mut counts = BTreeMap::new();
    states.for_each(|state| *counts.entry(state).or_default() += 1);
    counts
}

pub(super) fn notice(tone: Tone, content: Markup) -> Markup {
    html! { p class={ "notice " (tone.class()) } role="status" { span { (content) } } }
}

/// Stands in for a list that has no rows, and says what to do.
pub(super) fn empty(content: Markup) -> Markup {
    html! { p.empty { (content) } }
}

/// In UTC. The script rewrites it in the reader's own zone.
pub(super) fn time(at: Timestamp) -> Markup {
    let utc = at.strftime("%F %T UTC").to_string();
    html! { time datetime=(format!("{at:.0}")) title=(utc) { (utc) } }
}

/// With commas between the thousands.
pub(super) fn number(value: u64) -> String {
    match value {
        0..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

/// `1 task`, or `1,200 tasks`.
pub(super) fn counted(value: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(value as u64), if value == 1 { "" } else { "s" })
}

/// The start of a user's text, with control characters made visible.
pub(super) fn short(text: &str, bytes: usize) -> String {
    printable(&shortened(text, bytes)).into()
}

pub(super) fn title_of(job: &JobSummary) -> String {
    let name = job.name.as_deref().filter(|name| !name.trim().is_empty());
    let work = job.module.as_deref().or(job.work.as_deref()).filter(|work| !work.is_empty());
    name.or(work).map_or_else(|| job.job.to_string(), |title| short(title, 100))
}

pub(super) fn job_link(job: &JobSummary) -> Markup {
    html! { a href={ "jobs/" (job.job) } { bdi { (title_of(job)) } } }
}

/// The address of a page with one parameter.
pub(super) fn link(page: &str, key: &str, value: &str) -> String {
    format!("{page}?{key}={}", String::from_iter(form_urlencoded::byte_serialize(value.as_bytes())))
}

/// Labels or tags, each a link to the page that filters by it.
pub(super) fn pairs(all: &BTreeMap<String, String>, page: &str, key: &str) -> Markup {
    html! {
        @for pair in all.iter().map(|(name, value)| format!("{name}={value}")) {
            a.tag href=(link(page, key, &pair)) { bdi { (short(&pair, 80)) } } " "
        }
    }
}

/// A row of a `dl`.
pub(super) fn fact(name: &str, value: impl maud::Render) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

pub(super) fn headings(names: &[&str]) -> Markup {
    html! { thead { tr { @for name in names { th scope="col" { (name) } } } } }
}

/// A text field with its label.
pub(super) fn field(label: &str, name: &str, value: Option<impl Display>, hint: &str) -> Markup {
    let value = value.map(|value| value.to_string());
    html! {
        label {
            span { (label) }
            input name=(name) value=[value] placeholder=(hint) autocapitalize="off" spellcheck="false";
        }
    }
}

/// JSON with a line for each value, unless reading it would round a number.
pub(super) fn json_block(text: &str) -> Markup {
    let value = serde_json::from_str::<serde_json::Value>(text).ok();
    let is_exact =
        |value: &serde_json::Value| serde_json::to_string(value).is_ok_and(|it| it == text);
    let shown = value.filter(is_exact).map_or(text.into(), |value| format!("{value:#}"));
    html! { pre tabindex="0" { (short(&shown, 256 << 10)) } }
}
