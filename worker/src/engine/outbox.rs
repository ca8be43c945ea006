//! Sending the outbox: one batch at a time, so that whatever piles up meanwhile goes together.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use hostq_shared::{topology::Topic, wire::Events};

use super::{machine::OutboxBatch, turn::MESSAGE_BYTES};
use crate::{
    instance::Instance,
    journal::{Journal, OutboxRow, Result},
};

const BATCH_BYTES: i64 = 1 << 20;
/// Streams do not fsync, so what was confirmed this recently is sent again after a lost connection.
const RESEND_AGE: Duration = Duration::from_secs(180);
const RESEND_BYTES: i64 = 16 << 20;
const NOTE_EVERY: Duration = Duration::from_secs(10);

/// How far the outbox has gone out on the present connection.
#[derive(Default)]
pub(super) struct Sending {
    sent: i64,
    pub(super) confirmed: i64,
    pub(super) is_in_flight: bool,
    pub(super) last_batch: Option<Instant>,
    start_over: bool,
    confirmed_at: VecDeque<(Instant, i64)>,
    safely_out: i64,
}

impl Sending {
    pub(super) fn confirm(&mut self, position: i64, now: Instant) {
        (self.confirmed, self.is_in_flight) = (position, false);
        match self.confirmed_at.back_mut() {
            // Confirms share one entry, dated at the end of their period so that none ages early.
            Some((until, last)) if *until > now => *last = position,
            _ => self.confirmed_at.push_back((now + NOTE_EVERY, position)),
        }
    }

    pub(super) fn resend(&mut self) {
        self.start_over = true;
    }

    pub(super) fn safely_out(&mut self, now: Instant) -> i64 {
        while let Some((_, position)) =
            self.confirmed_at.pop_front_if(|(at, _)| now - *at > RESEND_AGE)
        {
            self.safely_out = self.safely_out.max(position);
        }
        self.safely_out.max(self.confirmed - RESEND_BYTES)
    }

    pub(super) fn has_unsent(&self, outbox_end: i64) -> bool {
        !self.is_in_flight && (self.sent < outbox_end || self.start_over)
    }

    pub(super) fn next_batch(
        &mut self,
        instance: &Instance,
        journal: &Journal,
        outbox_end: i64,
        now: Instant,
    ) -> Result<OutboxBatch> {
        if std::mem::take(&mut self.start_over) {
            self.sent = 0;
        }
        let rows = journal.outbox_after(self.sent, BATCH_BYTES)?;
        self.sent = rows.last().map_or(outbox_end, |row| row.position);
        (self.is_in_flight, self.last_batch) = (true, Some(now));
        let message = |row: OutboxRow| match row.job {
            Some((job, size)) => (
                Topic::Tasks(job, instance.name.clone()),
                Events::encode_around(job, journal.identity, size, &row.body),
            ),
            None => (Topic::Host(instance.name.clone()), row.body),
        };
        Ok(OutboxBatch { end: self.sent, messages: merge(rows).into_iter().map(message).collect() })
    }
}

/// The broker's cost is per message, so each job's events go in as few as will hold them.
fn merge(rows: Vec<OutboxRow>) -> Vec<OutboxRow> {
    let (mut merged, mut latest) = (Vec::<OutboxRow>::new(), HashMap::<_, usize>::new());
    for row in rows {
        let earlier = row.job.and_then(|job| merged.get_mut(*latest.get(&job)?));
        match earlier.filter(|earlier| earlier.body.len() + row.body.len() <= MESSAGE_BYTES) {
            Some(earlier) => earlier.body.extend([",", &row.body]),
            None => {
                latest.extend(row.job.map(|job| (job, merged.len())));
                merged.push(row);
            }
        }
    }
    merged
}
