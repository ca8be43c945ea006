//! Keeping the host on the roster.

use std::time::Duration;

use hostq_shared::{
    link::{BrokerError, Link, Outgoing},
    topology::{Exchange, RosterKey, Route},
    wire::{self, Announcement},
};
use tokio::{sync::watch, time::sleep};

use super::{Failure, Sessions, publish_patiently};
use crate::engine::{Input, Standing};

/// Well within the time for which the roster keeps an announcement.
const ANNOUNCE_EVERY: Duration = Duration::from_secs(7 * 24 * 3600);
/// A roll call is not signed, so it must not be able to keep a worker busy.
const ROLL_CALL_PAUSE: Duration = Duration::from_secs(1);

impl Sessions {
    pub(super) async fn announce(
        &self,
        link: &Link,
        standing: &mut watch::Receiver<Standing>,
    ) -> Result<(), BrokerError> {
        let Standing { drained, problem } = standing.borrow_and_update().clone();
        let Some(Route::Host(name)) = &self.site.route else { return Ok(()) };
        let announcement = Announcement {
            at: wire::now(),
            version: env!("CARGO_PKG_VERSION").into(),
            journal: self.engine.journal,
            labels: self.site.tuning.labels.clone(),
            pools: self.site.pools.clone(),
            drained,
            problem,
        };
        publish_patiently(
            link,
            &[Outgoing::new(Exchange::Hosts, RosterKey::Host(name.clone()), announcement)],
        )
        .await
    }

    pub(super) async fn keep_announcing(
        &self,
        link: &Link,
        mut standing: watch::Receiver<Standing>,
    ) -> Failure {
        loop {
            let is_roll_call = tokio::select! {
                Ok(()) = standing.changed() => false,
                () = sleep(ANNOUNCE_EVERY) => false,
                () = self.roll_call.notified() => true,
            };
            self.announce(link, &mut standing).await?;
            if is_roll_call {
                self.engine.send(Input::Resend);
                sleep(ROLL_CALL_PAUSE).await;
            }
        }
    }
}
