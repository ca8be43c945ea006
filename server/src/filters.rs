//! The query of a list of jobs or tasks, which pages and the API share.

use hostq_producer::{HostName, JobId, PoolName};
use hostq_shared::{
    listing::{Filter, words},
    spec::{parse_moment, parse_pair},
    text::{quoted, suggestion},
    wire::{Listed, STATES, State},
};
use hostq_store::{Page, PageStart};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    app::App,
    problem::{Problem, Result},
};

const DEFAULT_ROWS: usize = 50;
pub(crate) const MOST_ROWS: usize = 1000;

/// Every condition that is set must hold.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ListQuery {
    /// Only jobs whose name and command have all these words.
    pub(crate) q: Option<String>,
    /// Only in one of these states, with commas between them. A job counts if one of its tasks
    /// does; for `succeeded`, if all do.
    pub(crate) state: Vec<String>,
    /// Only on this host.
    pub(crate) host: Option<HostName>,
    /// Only for this pool.
    pub(crate) pool: Option<PoolName>,
    /// Only of this module or handler.
    pub(crate) module: Option<String>,
    /// Only of jobs with this name.
    pub(crate) name: Option<String>,
    /// Only of jobs with this tag, as `KEY=VALUE`.
    pub(crate) tag: Vec<String>,
    /// Only of this job.
    pub(crate) job: Option<JobId>,
    /// Only submitted since then: an age like `2h`, or a time like `2026-12-25T16:10:00Z`.
    pub(crate) since: Option<String>,
    /// Only submitted up to then.
    pub(crate) until: Option<String>,
    /// The most rows on the page; 50 by default.
    #[schemars(range(min = 1, max = MOST_ROWS))]
    pub(crate) limit: Option<usize>,
    /// The `next` of the page before.
    #[schemars(with = "Option<String>")]
    pub(crate) before: Option<PageStart>,
}

impl ListQuery {
    pub(crate) fn filter(&self) -> Result<Filter> {
        let fault =
            |field: &'static str| move |why| Problem::bad_request(format!("{field}: {why}"));
        let time =
            |text: &Option<String>| text.as_deref().map(str::trim).map(parse_moment).transpose();
        let states = self.state.iter().flat_map(|list| list.split(',')).map(state);
        let tags = self.tag.iter().map(|tag| parse_pair(tag));
        let searched = self.q.iter().flat_map(|text| words(text)).collect();
        if self.q.as_deref().is_some_and(|text| words(text).next().is_none()) {
            return Err(fault("q")("it has no letter or digit to search for".into()));
        }
        Ok(Filter {
            states: states.collect::<Result<_, _>>().map_err(fault("state"))?,
            host: self.host.clone(),
            pool: self.pool.clone(),
            module: self.module.clone(),
            name: self.name.clone(),
            tags: tags.collect::<Result<_, _>>().map_err(fault("tag"))?,
            since: time(&self.since).map_err(fault("since"))?,
            until: time(&self.until).map_err(fault("until"))?,
            job: self.job,
            words: searched,
            ..Filter::default()
        })
    }

    /// The page that it asks for, of what passes `filter`.
    pub(crate) async fn page(&self, app: &App, of: Listed, filter: Filter) -> Result<Page> {
        let (rows, start) = (rows(self.limit)?, self.before);
        Ok(app.stores.read(move |reader| reader.page(of, &filter, rows, start)).await?)
    }
}

pub(crate) fn rows(limit: Option<usize>) -> Result<usize> {
    Some(limit.unwrap_or(DEFAULT_ROWS))
        .filter(|rows| (1..=MOST_ROWS).contains(rows))
        .ok_or_else(|| Problem::bad_request(format!("limit: it is from 1 to {MOST_ROWS}")))
}

fn state(name: &str) -> Result<State, String> {
    STATES.into_iter().find(|state| state.as_str() == name).ok_or_else(|| {
        format!("there is no state {}{}", quoted(name), suggestion(name, STATES.map(State::as_str)))
    })
}
