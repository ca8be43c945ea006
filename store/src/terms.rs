//! The terms under which a job is indexed, and those that a filter is looked up by.
//!
//! The index only has to find every job that may pass. The filter itself then decides.

use hostq_shared::{
    HostName, State, digest,
    listing::{Filter, JobSummary, words_of},
};

use crate::database::Value;

/// A hash, so that a name of any length or content fits an index. The format depends on how it is made.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Term(i64);

impl From<Term> for Value {
    fn from(term: Term) -> Self {
        term.0.into()
    }
}

impl Term {
    fn new(field: &str, value: &str) -> Self {
        let hex = digest(format!("{field}={value}").as_bytes());
        Self(u64::from_str_radix(&hex[..16], 16).unwrap_or_default().cast_signed())
    }

    pub(crate) fn state(state: State) -> Self {
        Self::new("state", state.as_str())
    }

    pub(crate) fn host(host: &HostName) -> Self {
        Self::new("host", host.as_str())
    }

    fn tag(key: &str, value: &str) -> Self {
        Self::new("tag", &format!("{key}={value}"))
    }

    /// Every job has one of these two.
    fn is_step(is_step: bool) -> Self {
        Self::new("step", if is_step { "yes" } else { "no" })
    }

    pub(crate) fn of_words(job: &JobSummary) -> impl Iterator<Item = Self> {
        words_of(job).into_iter().map(|word| Self::new("word", &word))
    }

    /// All of a job's terms but those of its hosts.
    pub(crate) fn of_job(job: &JobSummary) -> Vec<Self> {
        let pool = job.pool.as_ref().map(ToString::to_string);
        let play = job.step_of.map(|play| play.to_string());
        let fields =
            [("name", &job.name), ("module", &job.module), ("pool", &pool), ("play", &play)];
        (fields.into_iter().filter_map(|(field, value)| Some(Self::new(field, value.as_ref()?))))
            .chain(job.tags.iter().map(|(key, value)| Self::tag(key, value)))
            .chain(job.counts.keys().copied().map(Self::state))
            .chain(Self::of_words(job))
            .chain([Self::is_step(job.step_of.is_some())])
            .collect()
    }

    /// Each job that passes `filter` has one of these. They are of the condition that is likely to
    /// match the fewest jobs.
    pub(crate) fn of_filter(filter: &Filter) -> Vec<Self> {
        let states = || filter.states.iter().copied().map(Self::state).collect();
        let named = |field, value: Option<&str>| value.map(|value| Self::new(field, value));
        let single = (named("name", filter.name.as_deref()))
            .or(filter.tags.first().map(|(key, value)| Self::tag(key, value)))
            .or(named(
                "word",
                filter.words.iter().max_by_key(|word| word.len()).map(|word| &**word),
            ))
            .or(filter.host.as_ref().map(Self::host))
            .or(named("module", filter.module.as_deref()))
            .or(named("pool", filter.pool.as_ref().map(|pool| pool.as_str())));
        if !filter.steps_of.is_empty() {
            filter.steps_of.iter().map(|play| Self::new("play", &play.to_string())).collect()
        } else if !filter.admits_state(State::Succeeded) {
            states()
        } else if let Some(term) = single {
            vec![term]
        } else if !filter.states.is_empty() {
            states()
        } else if filter.without_steps {
            vec![Self::is_step(false)]
        } else {
            vec![Self::is_step(false), Self::is_step(true)]
        }
    }
}
