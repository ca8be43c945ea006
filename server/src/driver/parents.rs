//! The results of what a job has waited for, which its handler is given.

use std::collections::HashSet;

use hostq_shared::{
    JobOrTask,
    held::HeldJob,
    listing::Filter,
    wire::{Action, Json, Listed, Parent, parent_of},
};
use hostq_store::{PageStart, Reader, StoreError};

use super::Result;
use crate::{app::App, filters::MOST_ROWS};

/// Every order of the job carries them.
const MOST_BYTES: usize = 4 << 20;
/// These have no use for them.
const BUILT_IN: [&str; 2] = ["ping", "setup"];

/// The inner error is why the job cannot run: a handler must not take some results for all.
pub(super) async fn results(app: &App, job: &HeldJob) -> Result<Result<Vec<Parent>, String>> {
    let mut seen = HashSet::new();
    let ids = Vec::from_iter(job.waits.parents().map(|(id, _)| id).filter(|id| seen.insert(*id)));
    match &job.work.action {
        Action::Module { name, .. } if !ids.is_empty() && !BUILT_IN.contains(&name.as_str()) => {}
        _ => return Ok(Ok(Vec::new())),
    }
    let why = "the results that it waited for are past the limit of 4 MiB for a handler";
    Ok(app.stores.read(move |reader| read(reader, &ids)).await?.ok_or(why.into()))
}

fn read(reader: &mut Reader, ids: &[JobOrTask]) -> Result<Option<Vec<Parent>>, StoreError> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    for &JobOrTask { job, task } in ids {
        let filter = Filter { job: Some(job), ..Filter::default() };
        let mut start = Some(PageStart::in_job(job, task.unwrap_or(0)));
        while start.is_some() {
            let page = reader.page(
                Listed::Tasks,
                &filter,
                if task.is_some() { 1 } else { MOST_ROWS },
                start,
            )?;
            start = page.next.filter(|_| task.is_none());
            for parent in page.tasks.into_iter().map(parent_of) {
                bytes += Json::of(&parent).as_str().len();
                all.push(parent);
            }
            if bytes > MOST_BYTES {
                return Ok(None);
            }
        }
    }
    Ok(Some(all))
}
