//! Which workers can take work.

use std::collections::HashMap;

use hostq_producer::Host;
use tokio::time::{Instant, sleep};

use super::Run;
use super::checkpoint::retry_through_outage;
use super::follow::POLL_EVERY;
use super::outcome::ResultForm;
use super::request::{Address, Request};
use crate::Error;
use crate::inventory::LOCALHOST;

pub(super) fn of(hosts: &[Host]) -> HashMap<String, Option<String>> {
    let why = |host: &Host| host.unavailable().map(|why| why.to_string());
    let workers = hosts.iter().map(|host| (host.name.as_str().to_lowercase(), why(host)));
    workers.chain([(LOCALHOST.into(), None)]).collect()
}

impl Run<'_> {
    pub(super) fn worker_at(&self, address: &Address) -> Option<String> {
        address.0.iter().find(|name| self.follower.workers.borrow().contains_key(*name)).cloned()
    }

    fn why_unavailable(&self, address: &Address) -> Option<String> {
        match self.worker_at(address) {
            Some(worker) => self.follower.workers.borrow()[&worker].clone(),
            None => Some(format!(
                "no worker is named {}; `hostq hosts` lists them",
                address.0.join(" or ")
            )),
        }
    }

    /// For each request, why its host cannot take it. If any cannot, the roster is read again.
    pub(super) async fn absences(
        &self,
        requests: &[&Request],
    ) -> Result<Vec<Option<String>>, Error> {
        let began = Instant::now();
        let is_absent = |request: &Request| {
            // An earlier run may have sent the job while the host was there, so it must be looked up.
            let tries_anyway = self.resumed || matches!(request.form, ResultForm::Connection);
            self.why_unavailable(&request.address)
                .filter(|_| !tries_anyway || self.worker_at(&request.address).is_none())
        };
        let awaits_roster = |request: &&Request| {
            self.worker_at(&request.address).is_none()
                && matches!(request.form, ResultForm::Connection)
                && request
                    .offline_limit
                    .is_some_and(|offline_limit| began.elapsed() < offline_limit)
        };
        while requests.iter().any(|request| is_absent(request).is_some()) {
            let hosts = retry_through_outage(async |_| self.client.hosts().await).await?;
            self.follower.workers.replace(of(&hosts));
            if !requests.iter().any(awaits_roster) {
                break;
            }
            sleep(POLL_EVERY).await;
        }
        Ok(requests.iter().map(|request| is_absent(request)).collect())
    }
}
