//! Answering readers' look-ups.

use std::{convert::Infallible, time::Duration};

use hostq_link::{Inbox, Link, Outgoing};
use hostq_shared::{
    limits,
    topology::{Exchange, reply_key},
    wire::Message,
};
use hostq_store::Pages;
use tokio::{task::JoinSet, time::sleep};

use crate::{Error, thread::Thread};

const ANSWERS_AT_ONCE: usize = 64;
/// A reader takes the first answer, so a collector that has the job gets a head start.
const EMPTY_ANSWER_DELAY: Duration = Duration::from_millis(100);

pub(crate) async fn lookups(
    link: &Link,
    mut inbox: Inbox,
    pages: &Thread<Pages>,
) -> Result<Infallible, Error> {
    let mut sending = JoinSet::new();
    loop {
        let request = inbox.next().await?;
        let Ok(Message::Lookup(lookup)) = Message::decode_delivery(&request.body) else { continue };
        let (job, key) = (lookup.job, reply_key(lookup.reply, None));
        let page = pages.run(move |pages| {
            let found = pages.read(job, lookup.page)?;
            Ok(found.map(|found| (found.messages.is_empty(), Message::from(found).encode())))
        });
        let page = page.await.unwrap_or_else(|error| {
            tracing::warn!(%job, "a look-up failed, so its reader will scan the history: {error}");
            None
        });
        // A message that only just fitted the history does not fit in a page. The reader scans.
        let fits = |(_, body): &(bool, String)| body.len() <= limits::MESSAGE;
        let Some((is_empty, body)) = page.filter(fits) else { continue };
        if sending.len() >= ANSWERS_AT_ONCE {
            sending.join_next().await;
        }
        let link = link.clone();
        sending.spawn(async move {
            if is_empty {
                sleep(EMPTY_ANSWER_DELAY).await;
            }
            if let Err(error) =
                link.publish([Outgoing::raw(Exchange::Replies, key, body, None)]).await
            {
                tracing::debug!("a look-up went unanswered: {error}");
            }
        });
    }
}
