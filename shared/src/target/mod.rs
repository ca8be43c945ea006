//! Which hosts a target means.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use globset::GlobMatcher;

use crate::{
    HostName, JobId, PoolName,
    glob::{glob, split},
    text::{quoted, suggestion},
    wire::Announcement,
};

/// The roster: what each host last announced.
pub type Announced = BTreeMap<HostName, Announcement>;

const LONGEST_GLOB: usize = 500;

/// A target that is malformed, or that matches nothing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TargetError(String);

/// Where a job runs.
#[derive(Debug)]
pub enum Target {
    /// On any one worker of this pool.
    Pool(PoolName),
    /// On each host that the terms select.
    Hosts(Vec<Term>),
}

/// One of the comma-separated parts of a target.
#[derive(Debug)]
pub struct Term {
    typed: String,
    excludes: bool,
    test: Test,
}

#[derive(Debug)]
enum Test {
    All,
    Name(HostName),
    Glob(GlobMatcher),
    Label(String, String),
}

fn invalid(error: impl ToString) -> TargetError {
    TargetError(error.to_string())
}

impl Target {
    /// Checks the form of a target. It needs no roster.
    pub fn parse(typed: &str) -> Result<Self, TargetError> {
        let terms: Vec<&str> =
            split(typed).map(str::trim).filter(|term| !term.is_empty()).collect();
        match terms.as_slice() {
            [] => Err(invalid("the target is empty; name a host, or say `all`")),
            [only] if only.starts_with("pool:") => {
                only["pool:".len()..].parse().map(Self::Pool).map_err(invalid)
            }
            _ => terms.into_iter().map(Term::parse).collect::<Result<_, _>>().map(Self::Hosts),
        }
    }

    /// Whether a term includes `localhost` by name.
    pub fn names_localhost(&self) -> bool {
        matches!(self, Self::Hosts(terms) if terms.iter().any(|term| term.is_localhost() && !term.excludes))
    }

    /// The hosts, in the order of the terms, and within a term as people count: web2 before web10.
    pub fn select(&self, roster: &Announced) -> Result<Vec<HostName>, TargetError> {
        let terms = match self {
            Self::Hosts(terms) => terms,
            Self::Pool(pool) => {
                let members = in_order(roster, |_, host| host.pools.contains(pool));
                let none =
                    || TargetError(format!("no host serves the pool {}", quoted(pool.as_str())));
                return if members.is_empty() { Err(none()) } else { Ok(members) };
            }
        };
        let only_excludes = terms.iter().all(|term| term.excludes);
        let mut chosen = if only_excludes { in_order(roster, |_, _| true) } else { Vec::new() };
        let mut left_out = HashSet::new();
        for term in terms {
            let matches = term.matches(roster);
            if matches.is_empty() {
                return Err(TargetError(term.explain_miss(roster)));
            } else if term.excludes {
                left_out.extend(matches);
            } else {
                chosen.extend(matches);
            }
        }
        chosen.retain(|host| left_out.insert(host.clone()));
        if chosen.is_empty() {
            return Err(TargetError("no host is left after the target's exclusions".into()));
        }
        Ok(chosen)
    }
}

impl Term {
    fn parse(typed: &str) -> Result<Self, TargetError> {
        let body = typed.strip_prefix('!').unwrap_or(typed);
        let test = if body.starts_with("pool:") {
            return Err(invalid(format!("{} must be the whole target", quoted(typed))));
        } else if let Some((key, value)) = body.split_once('=') {
            Test::Label(key.into(), value.into())
        } else if body == "*" || body.eq_ignore_ascii_case("all") {
            Test::All
        } else if body.contains(['*', '?', '[', '{']) && body.len() <= LONGEST_GLOB {
            Test::Glob(glob(body).map_err(invalid)?)
        } else {
            Test::Name(body.parse().map_err(invalid)?)
        };
        Ok(Self { typed: body.into(), excludes: body.len() < typed.len(), test })
    }

    fn is_localhost(&self) -> bool {
        matches!(&self.test, Test::Name(name) if *name == HostName::localhost())
    }

    fn matches(&self, roster: &Announced) -> Vec<HostName> {
        match &self.test {
            Test::Name(name) if self.is_localhost() || roster.contains_key(name) => {
                vec![name.clone()]
            }
            Test::Name(_) => Vec::new(),
            Test::All => in_order(roster, |_, _| true),
            Test::Glob(glob) => in_order(roster, |name, _| glob.is_match(name.as_str())),
            Test::Label(key, value) => {
                in_order(roster, |_, host| host.labels.get(key) == Some(value))
            }
        }
    }

    fn explain_miss(&self, roster: &Announced) -> String {
        let hint = if roster.is_empty() {
            " (no worker has announced itself in this namespace)".into()
        } else if let Test::Label(..) = self.test {
            let labels = roster.values().flat_map(|host| &host.labels);
            let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
            suggestion(&self.typed, labels.iter().map(String::as_str))
        } else {
            suggestion(&self.typed, roster.keys().map(HostName::as_str))
        };
        format!("no host matches {}{hint}", quoted(&self.typed))
    }
}

/// The message for a selection, by number or by host, that matches none of a job's tasks.
pub fn no_such_task(job: JobId, task: Option<u32>, host: Option<&HostName>) -> String {
    let number = task.map(|task| format!(" {task}")).unwrap_or_default();
    let place = host.map(|host| format!(" on {host}")).unwrap_or_default();
    format!("job {job} has no task{number}{place}")
}

/// The wanted hosts, with numbers in their names sorted by value: web2 before web10.
pub fn in_order(
    roster: &Announced,
    wanted: impl Fn(&HostName, &Announcement) -> bool,
) -> Vec<HostName> {
    let matching = roster.iter().filter(|(name, host)| wanted(name, host));
    let mut names: Vec<_> = matching.map(|(name, _)| name.clone()).collect();
    names.sort_by_cached_key(|name| {
        let runs =
            name.as_str().as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let width = |run: &[u8]| if run[0].is_ascii_digit() { run.len() } else { usize::MAX };
        runs.map(|run| (width(run), run.to_vec())).collect::<Vec<_>>()
    });
    names
}
