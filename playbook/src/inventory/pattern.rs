//! Host patterns, such as `web:&prod:!web3`, `web[1-3,7]` and `db[0]`.

use std::collections::HashSet;

use hostq_shared::glob;

use super::{Inventory, LOCALHOST, is_localhost};
use crate::Mistake;
use crate::template::compile_regex;

impl Inventory {
    /// The hosts that `pattern` names. With `strict`, a term that names nothing is a mistake; an empty
    /// group is not.
    pub fn select(&self, pattern: &str, strict: bool) -> Result<Vec<String>, Mistake> {
        let mut terms = terms(pattern);
        if strict && terms.is_empty() {
            return Err(Mistake::new("the pattern is empty").fix("name a host or group, or `all`"));
        }
        terms.sort_by_key(|term| (term.starts_with('!'), term.starts_with('&')));
        if terms.first().is_some_and(|term| term.starts_with(['!', '&'])) {
            terms.insert(0, "all");
        }
        let mut chosen: Vec<&str> = Vec::new();
        for term in terms {
            let word = term.trim_start_matches(['!', '&']);
            let found = match self.matching(word)? {
                Some(found) => found,
                None if !strict => Vec::new(),
                None if self.hosts.is_empty() => {
                    let mistake = Mistake::new(format!("no host matches `{word}`: there are none"));
                    return Err(mistake.fix("start a worker, or list hosts in the inventory"));
                }
                None => {
                    let known = self.group_names().chain(self.members("all"));
                    let mistake = Mistake::new(format!("no host or group matches `{word}`"));
                    let mistake = mistake.fix("`hostq hosts` lists the hosts; groups come from -i");
                    return Err(mistake.suggest(word, known));
                }
            };
            if word == term {
                chosen.extend(found);
            } else {
                let found: HashSet<&str> = found.into_iter().collect();
                chosen.retain(|host| found.contains(host) == term.starts_with('&'));
            }
        }
        let mut seen = HashSet::new();
        Ok(chosen.into_iter().filter(|host| seen.insert(*host)).map(Into::into).collect())
    }

    fn matching(&self, term: &str) -> Result<Option<Vec<&str>>, Mistake> {
        if let Some((name, _)) = self.hosts.get_key_value(term) {
            return Ok(Some(vec![name]));
        }
        if let Some((word, first, last)) = subscript(term) {
            return Ok(self.matching(word)?.map(|hosts| {
                let index = |n: isize| {
                    if n < 0 { hosts.len().saturating_sub(n.unsigned_abs()) } else { n as usize }
                };
                let range = index(first)..=index(last);
                (0..)
                    .zip(&hosts)
                    .filter(|(at, _)| range.contains(at))
                    .map(|(_, host)| *host)
                    .collect()
            }));
        }
        let everyone = self.members("all").into_iter();
        if let Some((key, value)) = term.split_once('=').filter(|_| !term.starts_with('~')) {
            let has_label =
                |name: &&str| self.hosts[*name].labels.get(key).is_some_and(|own| own == value);
            return Ok(Some(everyone.filter(has_label).collect::<Vec<_>>())
                .filter(|hosts| !hosts.is_empty()));
        }
        let matches: Box<dyn Fn(&str) -> bool> = match term.strip_prefix('~') {
            Some(regex) => {
                let regex = compile_regex(&format!("^(?:{regex})"))?;
                Box::new(move |name| regex.is_match(name).unwrap_or(false))
            }
            None => {
                let glob = glob::glob(term)?;
                Box::new(move |name| glob.is_match(name))
            }
        };
        let groups: Vec<&str> = self.group_names().filter(|group| matches(group)).collect();
        let mut hosts: Vec<&str> = groups.iter().flat_map(|group| self.members(group)).collect();
        hosts.extend(everyone.filter(|host| matches(host)));
        let mut seen = HashSet::new();
        hosts.retain(|host| seen.insert(*host));
        if hosts.is_empty() && is_localhost(term) {
            hosts.push(LOCALHOST);
        }
        let names_a_group = !groups.is_empty() && !matches!(term, "all" | "*");
        Ok((names_a_group || !hosts.is_empty()).then_some(hosts))
    }
}

/// Commas outside brackets separate terms. Where there is none, colons and spaces do.
fn terms(pattern: &str) -> Vec<&str> {
    let mut depth = 0_usize;
    let mut terms: Vec<&str> = Vec::new();
    for part in glob::split(pattern).map(str::trim) {
        if part.starts_with('~') || part.parse::<std::net::Ipv6Addr>().is_ok() {
            terms.push(part);
            continue;
        }
        terms.extend(part.split(|c: char| {
            depth = (depth + usize::from(c == '[')).saturating_sub((c == ']').into());
            depth == 0 && (c == ':' || c.is_whitespace())
        }));
    }
    terms.retain(|term| !term.is_empty());
    terms
}

/// `web[1]`, `web[-1]`, `web[0:2]` (both ends count) or `web[1:]`.
fn subscript(term: &str) -> Option<(&str, isize, isize)> {
    let (word, range) =
        term.strip_suffix(']').filter(|_| !term.starts_with('~'))?.split_once('[')?;
    let (first, last) = range.split_once(':').unwrap_or((range, range));
    let bound = |text: &str, open| if text.is_empty() { Some(open) } else { text.parse().ok() };
    Some((word, bound(first, 0)?, bound(last, -1)?))
}
