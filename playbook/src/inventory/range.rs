//! Ranges of host names in an inventory.

use crate::Mistake;

pub(super) const MOST_HOSTS: usize = 100_000;

/// The names that `web[01:03]`, `db[a:c]` or `n[0:8:2]` stands for.
pub(super) fn expand(pattern: &str) -> Result<Vec<String>, Mistake> {
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((head, tail)) = rest.split_once('[') {
        let malformed = || {
            Mistake::new(format!("`{pattern}` has a bad range"))
                .fix("write it like web[01:20] or db[a:f]")
        };
        let (range, tail) = tail.split_once(']').ok_or_else(malformed)?;
        let steps = steps(range).filter(|steps| !steps.is_empty()).ok_or_else(malformed)?;
        if names.len() * steps.len() > MOST_HOSTS {
            return Err(Mistake::new(format!(
                "`{pattern}` stands for more than {MOST_HOSTS} hosts"
            )));
        }
        names = names
            .iter()
            .flat_map(|name| steps.iter().map(move |step| format!("{name}{head}{step}")))
            .collect();
        rest = tail;
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

fn steps(range: &str) -> Option<Vec<String>> {
    let (first, rest) = range.split_once(':')?;
    let (last, stride) = rest.split_once(':').unwrap_or((rest, "1"));
    let stride = stride.parse().ok().filter(|stride| *stride > 0)?;
    if let (Ok(first), Ok(last)) = (first.parse::<char>(), last.parse::<char>())
        && first.is_ascii_alphabetic()
    {
        return Some((first..=last).step_by(stride).map(String::from).collect());
    }
    let width = if first.starts_with('0') { first.len().min(64) } else { 0 };
    let numbers =
        if first.is_empty() { 0 } else { first.parse::<u64>().ok()? }..=last.parse().ok()?;
    Some(numbers.step_by(stride).take(MOST_HOSTS + 1).map(|n| format!("{n:0width$}")).collect())
}
