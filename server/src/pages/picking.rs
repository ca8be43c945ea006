//! Finding the tasks that a retry or a cancel of many would act on.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::{Duration, Instant},
};

use hostq_producer::{HostName, JobId, State, TaskRow};
use hostq_shared::{
    listing::{Filter, why_not_retried},
    wire::{Action, Listed, STATES},
};
use hostq_store::PageStart;
use serde::Deserialize;

use super::job::work_of;
use crate::{
    app::App,
    filters::MOST_ROWS,
    problem::{Problem, Result},
};

/// So that what is confirmed fits in a form.
const MOST_JOBS: usize = 1000;
pub(super) const MOST_TASKS: usize = 20_000;
const SEARCH_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verb {
    Retry,
    Cancel,
}

impl Verb {
    pub(super) fn suits(self, state: State) -> bool {
        if self == Self::Retry { state.is_unsuccessful() } else { !state.is_final() }
    }
}

pub(super) struct Picker<'a> {
    app: &'a App,
    verb: Verb,
    roster: HashSet<HostName>,
    began: Instant,
    count: usize,
    pub(super) picked: BTreeMap<JobId, BTreeSet<u32>>,
    /// How many tasks were passed over, for each reason.
    pub(super) left_out: BTreeMap<&'static str, usize>,
    /// Whether a limit ended the search.
    pub(super) is_partial: bool,
}

impl<'a> Picker<'a> {
    pub(super) async fn new(app: &'a App, verb: Verb) -> Result<Self> {
        app.condition.require_broker()?;
        if !app.catch_up().await {
            return Err(Problem::unavailable("the data is behind, so nothing was done; try again"));
        }
        let roster =
            app.hosts(Duration::ZERO).await?.iter().map(|host| host.name.clone()).collect();
        let (picked, left_out) = Default::default();
        Ok(Self {
            app,
            verb,
            roster,
            began: Instant::now(),
            count: 0,
            picked,
            left_out,
            is_partial: false,
        })
    }

    /// Adds the tasks that pass `filter`, from `start` on, and that `is_wanted` takes. It stops at the
    /// first task for which that gives `None`.
    pub(super) async fn add(
        &mut self,
        filter: &Filter,
        mut start: Option<PageStart>,
        is_wanted: impl Fn(&TaskRow) -> Option<bool>,
    ) -> Result<()> {
        let suits = |state: &State| self.verb.suits(*state) && filter.admits_state(*state);
        let suitable =
            Filter { states: STATES.into_iter().filter(suits).collect(), ..filter.clone() };
        while !suitable.states.is_empty() {
            let suitable = suitable.clone();
            let read =
                self.app.stores.read(move |it| it.page(Listed::Tasks, &suitable, MOST_ROWS, start));
            let page = read.await?;
            for row in &page.tasks {
                let objection = why_not_retried(row, &filter.states, &self.roster);
                let is_new_job = !self.picked.contains_key(&row.job.job);
                match (is_wanted(row), objection.filter(|_| self.verb == Verb::Retry)) {
                    (None, _) => return Ok(()),
                    (Some(false), _) => {}
                    (_, Some(why)) => *self.left_out.entry(why).or_default() += 1,
                    _ if self.count == MOST_TASKS
                        || (is_new_job && self.picked.len() == MOST_JOBS) =>
                    {
                        self.is_partial = true;
                        return Ok(());
                    }
                    _ => {
                        let tasks = self.picked.entry(row.job.job).or_default();
                        self.count += usize::from(tasks.insert(row.status.task));
                    }
                }
            }
            start = page.next;
            self.is_partial |= start.is_some() && self.began.elapsed() > SEARCH_LIMIT;
            if start.is_none() || self.is_partial {
                break;
            }
        }
        Ok(())
    }

    /// No record keeps their values, and a page does not ask for them.
    pub(super) async fn leave_out_jobs_with_secrets(&mut self) -> Result<()> {
        for job in Vec::from_iter(self.picked.keys().copied()) {
            let why = work_of(&self.app.job(job).await?).and_then(|work| match work.action {
                Action::Copy { .. } => Some("it needs its source again, which `hostq retry` reads"),
                Action::Fetch { .. } => Some("it is a fetch, which only `hostq fetch` can repeat"),
                _ if work.secret_env.is_empty() => None,
                _ => Some("it needs its secrets again, which `hostq retry` and the API take"),
            });
            if let Some(why) = why {
                *self.left_out.entry(why).or_default() +=
                    self.picked.remove(&job).map_or(0, |it| it.len());
            }
        }
        Ok(())
    }

    /// Adds these tasks of one job, if they are in one of `states`.
    pub(super) async fn add_of_job(
        &mut self,
        job: JobId,
        tasks: Option<BTreeSet<u32>>,
        states: &[State],
    ) -> Result<()> {
        let filter = Filter { job: Some(job), states: states.into(), ..Filter::default() };
        let Some(tasks) = tasks else { return self.add(&filter, None, |_| Some(true)).await };
        let start = PageStart::in_job(job, tasks.first().copied().unwrap_or(0));
        let is_wanted = |row: &TaskRow| {
            (Some(&row.status.task) <= tasks.last()).then(|| tasks.contains(&row.status.task))
        };
        self.add(&filter, Some(start), is_wanted).await
    }
}
