//! The lists of the API.

use std::{sync::Arc, time::Duration};

use hostq_producer::{Host, JobSummary, Pool, TaskRow};
use hostq_shared::{spec::DurationText, wire::Listed};
use hostq_store::{Feed, Page, Reader, ResultLine, StoreError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::timeout;

use super::{
    Nothing,
    operations::{Answer, Call},
    status::wait_limit,
};
use crate::{
    filters::{ListQuery, MOST_ROWS, rows},
    problem::Result,
};

const RESULTS_BYTES: usize = 4 << 20;

#[derive(Serialize, JsonSchema)]
pub(super) struct JobList {
    jobs: Vec<JobSummary>,
    /// The `before` of the next page; null on the last. A page may be short, or empty, and not be the last.
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct TaskList {
    tasks: Vec<TaskRow>,
    /// The `before` of the next page; null on the last. A page may be short, or empty, and not be the last.
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ResultList {
    #[schemars(with = "Vec<ResultLine<'static>>")]
    results: Vec<Box<RawValue>>,
    /// The `after` of the next request.
    next: u64,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct HostList {
    hosts: Arc<[Host]>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct PoolList {
    pools: Arc<[Pool]>,
}

impl Answer for JobList {}
impl Answer for TaskList {}
impl Answer for ResultList {}
impl Answer for HostList {}
impl Answer for PoolList {}

async fn page(Call { app, .. }: Call, of: Listed, query: ListQuery) -> Result<Page> {
    let filter = query.filter()?;
    if query.before.is_none() {
        // So that a job that was submitted just before is in the list.
        app.catch_up().await;
    }
    query.page(&app, of, filter).await
}

pub(super) async fn jobs(call: Call, _: Nothing, query: ListQuery) -> Result<JobList> {
    let page = page(call, Listed::Jobs, query).await?;
    Ok(JobList { jobs: page.jobs, next: page.next.map(String::from) })
}

pub(super) async fn tasks(call: Call, _: Nothing, query: ListQuery) -> Result<TaskList> {
    let page = page(call, Listed::Tasks, query).await?;
    Ok(TaskList { tasks: page.tasks, next: page.next.map(String::from) })
}

pub(super) async fn hosts(call: Call, _: Nothing, _: Nothing) -> Result<HostList> {
    Ok(HostList { hosts: call.app.hosts(Duration::ZERO).await? })
}

pub(super) async fn pools(call: Call, _: Nothing, _: Nothing) -> Result<PoolList> {
    call.app.catch_up().await;
    Ok(PoolList { pools: call.app.pools(Duration::ZERO).await? })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ResultsQuery {
    /// The cursor of the last result that you have. By default, 0 gives all that is kept.
    after: Option<u64>,
    /// The most results to give; 1000 by default.
    #[schemars(range(min = 1, max = MOST_ROWS))]
    limit: Option<usize>,
    /// If there is no result yet, wait for one this long, such as `30s`.
    wait: Option<DurationText>,
}

pub(super) async fn results(call: Call, _: Nothing, query: ResultsQuery) -> Result<ResultList> {
    let (app, after) = (&call.app, query.after.unwrap_or(0));
    let (limit, wait) = (rows(query.limit.or(Some(MOST_ROWS)))?, wait_limit(query.wait)?);
    let read = |after| app.stores.read(move |reader| read_results(reader, after, limit));
    let mut version = app.condition.version.subscribe();
    let mut list = read(after).await?;
    if list.results.is_empty() {
        let _place = wait.map(|_| app.live.take_place()).transpose()?;
        let waiting = async {
            while list.results.is_empty() && version.changed().await.is_ok() {
                list = read(list.next).await?;
            }
            Result::<()>::Ok(())
        };
        if let Some(wait) = wait {
            timeout(wait, waiting).await.unwrap_or(Ok(()))?;
        } else {
            app.catch_up().await;
            return Ok(read(after).await?);
        }
    }
    Ok(list)
}

fn read_results(reader: &mut Reader, after: u64, limit: usize) -> Result<ResultList, StoreError> {
    let (mut list, mut bytes) = (ResultList { results: Vec::new(), next: after }, 0);
    while let Some(page) = reader.feed(Feed::after(list.next))? {
        for (cursor, row) in &page.results {
            let line = to_raw_value(&page.line(*cursor, row))?;
            (list.next, bytes) = (*cursor, bytes + line.get().len());
            list.results.push(line);
            if list.results.len() == limit || bytes > RESULTS_BYTES {
                return Ok(list);
            }
        }
        list.next = page.next.cursor();
    }
    Ok(list)
}
