//! `--limit`: a pattern, `@FILE`, or `@ID` for the hosts that failed in an earlier play.

use std::{collections::HashSet, path::Path};

use hostq_producer::{Client, JobId};
use hostq_shared::text::some_of;
use serde::Deserialize;

use crate::inventory::{Inventory, is_localhost};
use crate::replay::ReplayLog;
use crate::source::Inputs;
use crate::{Error, Failure, Mistake};

/// A longer list of names is no use on a command line.
const LONGEST_LIST: usize = 200;

pub(crate) enum Limit {
    Pattern(String),
    FailedIn(JobId, Vec<String>),
}

/// The limit that picks the hosts of `failures`. It has nothing that a shell would act on.
pub(crate) fn of_failures(play: JobId, failures: &[Failure]) -> Option<String> {
    let mut hosts: Vec<&str> = failures.iter().flat_map(|f| &f.hosts).map(String::as_str).collect();
    hosts.sort_unstable();
    // An inventory's names can hold anything, and a pattern has no quoting.
    let is_plain = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    match hosts.join(",") {
        _ if hosts.is_empty() => None,
        list if list.len() <= LONGEST_LIST && hosts.iter().all(is_plain) => Some(list),
        _ => Some(format!("@{play}")),
    }
}

impl Limit {
    pub fn parse(text: &str, inputs: &Inputs) -> Result<Self, Mistake> {
        let Some(id) = text.strip_prefix('@') else { return Ok(Self::Pattern(text.into())) };
        match id.parse::<JobId>() {
            Ok(play) => Ok(Self::FailedIn(play, Vec::new())),
            Err(_) if Path::new(id).exists() => {
                let file = inputs.text(Path::new(id))?;
                let lines =
                    Vec::from_iter(file.text.lines().map(str::trim).filter(|it| !it.is_empty()));
                let none = || Mistake::new(format!("--limit: {id} names no host"));
                (!lines.is_empty()).then(|| Self::Pattern(lines.join(",") + ",")).ok_or_else(none)
            }
            Err(error) => Err(Mistake::new(format!("--limit: there is no such file, and {error}"))
                .fix("after `@`, name a file of hosts, or a play that failed")),
        }
    }

    /// Finds the hosts of `@ID`, and notes them, since that play may age out before this one resumes.
    pub async fn look_up(&mut self, client: &Client, replay: &ReplayLog) -> Result<(), Error> {
        let Self::FailedIn(play, hosts) = self else { return Ok(()) };
        let key = format!("failed in {play}");
        if let Some(noted) = replay.get(&key) {
            *hosts = noted;
            return Ok(());
        }
        let status = client.status(*play).await?;
        if !status.finished {
            return Err(hostq_producer::Error::NotFinished(*play).into());
        }
        let recap = status.tasks.first().and_then(|driver| driver.result.as_ref());
        let failures = recap.and_then(|recap| Vec::<Failure>::deserialize(&recap["failures"]).ok());
        *hosts = failures.into_iter().flatten().flat_map(|failure| failure.hosts).collect();
        if hosts.is_empty() {
            let problem = format!("--limit: {play} is not a play whose recap names a failed host");
            return Err(Error::NoMatch(Mistake::new(problem)));
        }
        replay.note(key, serde_json::json!(hosts));
        Ok(())
    }

    /// The hosts that it lets through. With `strict`, naming one that does not exist is a mistake.
    pub fn select(&self, inventory: &Inventory, strict: bool) -> Result<HashSet<String>, Mistake> {
        let (play, hosts) = match self {
            Self::Pattern(text) => {
                return Ok(inventory.select(text, strict)?.into_iter().collect());
            }
            Self::FailedIn(play, hosts) => (play, hosts),
        };
        let known: HashSet<&str> = inventory.members("all").into_iter().collect();
        let is_unknown = |host: &&String| !known.contains(host.as_str()) && !is_localhost(host);
        let unknown: Vec<&String> = hosts.iter().filter(is_unknown).collect();
        if strict && !unknown.is_empty() {
            let problem =
                format!("the inventory lacks {}, which failed in {play}", some_of(&unknown));
            return Err(Mistake::new(problem).fix("give the same -i as then, or name the hosts"));
        }
        Ok(hosts.iter().cloned().collect())
    }
}
