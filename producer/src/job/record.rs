//! From a job, and the hosts that it matched, to its record.

use std::time::Duration;

use hostq_link::BrokerSettings;
use hostq_shared::{
    JobId, PoolName, limits,
    spec::Serial,
    wire::{self, Json, Record, RecordedHost, Rollout, milliseconds},
};

use super::Job;
use crate::{Client, Error, each_args::EachArgs, orders::Payload, waves};

impl Job {
    /// Splits the job into what everyone may read and what only its workers get.
    pub(crate) fn into_record(
        self,
        client: &Client,
        id: JobId,
        work: Json,
        (hosts, pool): (Vec<RecordedHost>, Option<PoolName>),
    ) -> Result<(Record, Payload), Error> {
        let spec = self.spec;
        let start_after = spec.start_after.map_or(Duration::ZERO, |delay| delay.0);
        let retention = client.link().broker().retention();
        // The server publishes a record again when it releases the tasks, so their delay costs no history.
        let is_held = spec.needs_server();
        let delay_in_history = if is_held { Duration::ZERO } else { start_after };
        let start_within =
            start_limit(spec.start_within.map(|limit| limit.0), delay_in_history, retention)?;
        let each_args = spec.each_args.as_ref().map(|_| {
            let work = work.parse().map_err(Error::invalid)?;
            Ok::<_, Error>(EachArgs::new(work, self.calls.unwrap_or_default()))
        });
        let each_args = each_args.transpose()?;
        let as_items = |all: Vec<Json>| all.iter().map(|args| args.as_str().into()).collect();
        let (items, hidden_items) = match spec.each.or(spec.each_args.map(as_items)) {
            Some(items) if spec.confidential => {
                (Some(vec![String::new(); items.len()]), Some(items))
            }
            items => (items, None),
        };
        let mut record = Record {
            job: id,
            at: wire::now(),
            by: client.identity.submitter.clone(),
            key_comment: client.key_comment(),
            name: spec.name,
            tags: spec.tags,
            target: spec.target,
            hosts,
            pool,
            batched: false,
            local_scope: self.local_scope,
            items,
            retry_of: self.retry.as_ref().map(|retry| retry.of),
            picks: self.retry.map(|retry| retry.picks),
            work: (!spec.confidential).then(|| work.clone()),
            start_after_ms: milliseconds(start_after),
            start_within_ms: milliseconds(start_within),
            rollout: None,
            playbook: None,
            step_of: self.step_of,
        };
        if !record.is_sound() {
            let (hosts, items) = (record.hosts.len(), record.items.as_ref().map_or(1, Vec::len));
            let limit = limits::TASKS;
            return Err(Error::Invalid(format!(
                "{hosts} hosts by {items} items is past the limit of {limit} tasks"
            )));
        }
        let size = record.size();
        let amounts = spec.serial.iter().flat_map(Serial::amounts);
        let sizes: Vec<u32> = amounts.map(|amount| amount.of(size).max(1)).collect();
        record.rollout = sizes.first().map(|&window| Rollout {
            window,
            max_failures: spec.max_failures.map_or(0, |budget| budget.of(size)),
            skip_offline: spec.skip_offline,
        });
        let all_at_once =
            Rollout { window: size, max_failures: size, skip_offline: spec.skip_offline };
        record.rollout = record.rollout.or(is_held.then_some(all_at_once));
        if let Some(Serial::Waves(_)) = spec.serial {
            record.work = record.work.map(|work| waves::set(work, sizes));
        }
        let traceparent = spec.traceparent.filter(|value| is_traceparent(value));
        Ok((
            record,
            Payload { work, secrets: spec.secret_env, hidden_items, traceparent, each_args },
        ))
    }
}

/// A task that started after its record had aged out could never be looked up.
fn start_limit(
    asked: Option<Duration>,
    start_after: Duration,
    retention: Duration,
) -> Result<Duration, Error> {
    let room = retention.saturating_sub(start_after);
    let limit = asked.unwrap_or(limits::START_WITHIN.min(room));
    if room.is_zero() || limit > room {
        let hours = retention.as_secs_f64() / 3600.0;
        return Err(Error::Invalid(format!(
            "the start deadline is past the limit, which is the history's age of {hours:.0} hours"
        )));
    }
    Ok(limit)
}

pub(crate) fn is_traceparent(value: &str) -> bool {
    let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    value.split('-').map(str::len).eq([2, 32, 16, 2]) && value.split('-').all(is_hex)
}
