//! Orders for tasks that have arguments of their own.
//!
//! The record keeps each task's arguments as its item, so every reader and store has them. In an
//! order of several tasks they go in the assignments, which only a worker with the feature reads.
//! An order of one task has them in its work, and so any worker can run it.

use std::collections::HashSet;

use hostq_shared::{
    HostName, limits,
    target::Announced,
    wire::{Action, Assignment, EACH_ARGS, Json, Order, Record, Work},
};

use crate::{Client, Error, orders::Orders};

pub(crate) struct EachArgs {
    /// The work of an order of one task, less that task's arguments.
    plain_work: Work,
    /// By task. It is empty unless the tasks are a caller's calls.
    traceparents: Vec<Option<String>>,
    /// The hosts that are known to have the feature.
    able_hosts: HashSet<HostName>,
}

/// The arguments that a record's item holds.
pub(crate) fn of_item(item: &str) -> Option<Json> {
    serde_json::from_str(item).ok()
}

impl EachArgs {
    pub(crate) fn new(work: Work, traceparents: Vec<Option<String>>) -> Self {
        let plain_work = Work { each_args: false, waves: Vec::new(), ..work };
        Self { plain_work, traceparents, able_hosts: HashSet::new() }
    }

    pub(crate) async fn find_able_hosts(
        &mut self,
        client: &Client,
        record: &Record,
    ) -> Result<(), Error> {
        if record.pool.is_some() || record.size() == 1 {
            return Ok(());
        }
        let able = |roster: &Announced| {
            let is_able = |name: &&HostName| match roster.get(name) {
                Some(host) => host.features.iter().any(|has| has == EACH_ARGS),
                // The temporary worker is this very program.
                None => **name == HostName::localhost(),
            };
            Ok(record.hosts.iter().map(|host| &host.name).filter(is_able).cloned().collect())
        };
        self.able_hosts = client.inner.roster.ask(client.link(), able).await?;
        Ok(())
    }
}

impl Orders<'_> {
    /// Large arguments go alone, since a worker reads many tasks' assignments into memory at once.
    pub(crate) fn may_share_an_order(&self, task: u32) -> bool {
        self.payload.each_args.as_ref().is_none_or(|each| {
            let place = self.record.place(task);
            place.host.is_none_or(|host| each.able_hosts.contains(&host.name))
                && place.item.is_none_or(|args| args.len() <= limits::ITEM)
        })
    }

    /// Turns the item into arguments, if that is what the job's items are.
    pub(crate) fn with_own_args(&self, assignment: Assignment) -> Assignment {
        let Some(each) = &self.payload.each_args else { return assignment };
        Assignment {
            task: assignment.task,
            item: None,
            args: assignment.item.as_deref().and_then(of_item),
            traceparent: each.traceparents.get(assignment.task as usize).cloned().flatten(),
        }
    }

    /// Makes an order of one task one that needs no feature.
    pub(crate) fn plain_if_single(&self, mut order: Order) -> Order {
        if let (Some(each), [only]) = (&self.payload.each_args, order.tasks.as_mut_slice()) {
            let mut work = each.plain_work.clone();
            if let Action::Module { args, .. } = &mut work.action {
                *args = only.args.take().unwrap_or_default();
                work.exact_numbers &= args.needs_exact_numbers();
            }
            order.work = Json::of(&work);
            order.traceparent = only.traceparent.take().or(order.traceparent);
        }
        order
    }
}
