//! Asking a collector for a job, which spares a long scan and reaches past the history.

use std::time::Duration;

use hostq_link::{Inbox, Link, Outgoing};
use hostq_shared::{
    JobId,
    fold::JobFold,
    topology::{Exchange, LOOKUP_KEY, reply_key},
    wire::{Found, Lookup, Marker, Message},
};
use tokio::time::timeout;
use uuid::Uuid;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// The job as of some offset in the history, or `None` if no collector has it or answers.
pub(super) async fn ask_collectors(link: &Link, job: JobId) -> Option<(JobFold, Option<u64>)> {
    let send =
        |message: Message| link.publish([Outgoing::new(Exchange::Replies, LOOKUP_KEY, message)]);
    // This comes back at once where no collector listens, before any queue is made for answers.
    send(Marker::fresh().into()).await.ok()?;
    let reply = Uuid::new_v4();
    let mut answers = link.listen(&reply_key(reply, None)).await.ok()?;
    let (mut fold, mut page) = (JobFold::new(job), None);
    loop {
        send(Lookup { job, reply, page: page.clone() }.into()).await.ok()?;
        let found = timeout(ANSWER_TIMEOUT, answer_for(&mut answers, &page)).await.ok()??;
        found.messages.into_iter().for_each(|message| fold.read(&message.into()));
        page = found.next;
        if page.is_none() {
            // Without the record, the history may hold a beginning that the collector missed.
            let is_whole = fold.has_beginning()
                || (fold.is_known() && fold.size_of_missing_record().is_none());
            return is_whole.then_some((fold, found.offset));
        }
    }
}

/// Every collector answers the first page; the one whose answer came first gives the rest.
async fn answer_for(answers: &mut Inbox, page: &Option<String>) -> Option<Found> {
    loop {
        match Message::decode_delivery(&answers.next().await.ok()?.body) {
            Ok(Message::Found(found)) if found.page == *page => return Some(*found),
            _ => {}
        }
    }
}
