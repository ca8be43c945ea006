//! Which workers can take work.

use std::collections::HashMap;
use std::time::Duration;

use hostq_producer::Host;
use tokio::time::{Instant, sleep};

use super::Run;
use super::journal::patiently;
use super::plan::{Address, Request};
use crate::Error;
use crate::inventory::LOCALHOST;

pub(super) const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(super) fn of(hosts: &[Host]) -> HashMap<String, Option<String>> {
    let why = |host: &Host| host.unavailable().map(|why| why.to_string());
    let workers = hosts.iter().map(|host| (host.name.as_str().to_lowercase(), why(host)));
    workers.chain([(LOCALHOST.into(), None)]).collect()
}

impl Run<'_> {
    pub(super) fn worker_at(&self, address: &Address) -> Option<String> {
        address.0.iter().find(|name| self.workers.borrow().contains_key(*name)).cloned()
    }

    fn why_unavailable(&self, address: &Address) -> Option<String> {
        match self.worker_at(address) {
            Some(worker) => self.workers.borrow()[&worker].clone(),
            None => Some(format!(
                "no worker is named {}; `hostq hosts` lists them",
                address.0.join(" or ")
            )),
        }
    }

    /// Why each request should not be sent at all. The roster is read again only if there is doubt.
    pub(super) async fn absences(
        &self,
        requests: &[&Request],
    ) -> Result<Vec<Option<String>>, Error> {
        let began = Instant::now();
        let is_absent = |request: &Request| {
            // An earlier run may have sent the job while the host was there, so it must be looked up.
            let tries_anyway =
                self.resumed || matches!(request.form, super::outcome::Form::Connection);
            self.why_unavailable(&request.address)
                .filter(|_| !tries_anyway || self.worker_at(&request.address).is_none())
        };
        let awaits_roster = |request: &&Request| {
            self.worker_at(&request.address).is_none()
                && matches!(request.form, super::outcome::Form::Connection)
                && request.patience.is_some_and(|patience| began.elapsed() < patience)
        };
        while requests.iter().any(|request| is_absent(request).is_some()) {
            let hosts = patiently(async |_| self.client.hosts().await).await?;
            self.workers.replace(of(&hosts));
            if !requests.iter().any(awaits_roster) {
                break;
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(requests.iter().map(|request| is_absent(request)).collect())
    }
}
