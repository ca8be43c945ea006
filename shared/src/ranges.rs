//! Many host names in few characters: `web[1-3,5], db1`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::HostName;

/// What comes before and after a number in a name.
type Frame<'a> = (&'a str, &'a str);

/// Folds names that differ in one number. Every name can be read back from the answer.
pub fn ranges<'a>(hosts: impl IntoIterator<Item = &'a HostName>) -> String {
    let names: BTreeSet<&str> = hosts.into_iter().map(HostName::as_str).collect();
    let mut uses = HashMap::<Frame, usize>::new();
    for (frame, _) in names.iter().flat_map(|name| numbers_in(name)) {
        *uses.entry(frame).or_default() += 1;
    }
    let mut families = BTreeMap::<Frame, Vec<&str>>::new();
    for name in names {
        let commonest = numbers_in(name).max_by_key(|(frame, _)| uses[frame]);
        let (frame, number) = commonest.unwrap_or(((name, ""), ""));
        // A name with no number is a family of its own, apart from any that it begins.
        let frame = if number.is_empty() { (name, "\0") } else { frame };
        families.entry(frame).or_default().push(number);
    }
    let family = |((before, after), numbers): (Frame, Vec<&str>)| match numbers[..] {
        [""] => before.to_owned(),
        [only] => format!("{before}{only}{after}"),
        _ => format!("{before}[{}]{after}", runs(numbers)),
    };
    families.into_iter().map(family).collect::<Vec<_>>().join(", ")
}

fn numbers_in(name: &str) -> impl Iterator<Item = (Frame<'_>, &str)> {
    let mut end = 0;
    let pieces = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    pieces.filter_map(move |piece| {
        let start = end;
        end += piece.len();
        piece[0].is_ascii_digit().then(|| ((&name[..start], &name[end..]), &name[start..end]))
    })
}

fn runs(mut numbers: Vec<&str>) -> String {
    numbers.sort_by_key(|number| (number.len(), *number));
    let follows = |a: &&str, b: &&str| {
        let next = a.parse::<u64>().ok().and_then(|a| a.checked_add(1));
        next.is_some_and(|next| format!("{next:0width$}", width = a.len()) == *b)
    };
    let run = |run: &[&str]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.concat(),
    };
    numbers.chunk_by(follows).map(run).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fold_into_ranges_that_hide_no_gap_and_no_padding() {
        for (names, folded) in [
            ("web10 web9 web1 web2 web3 db1 mail", "db1, mail, web[1-3,9-10]"),
            ("n08 n09 n10 n1", "n[1,08-10]"),
            ("web web1 web2", "web[1-2], web"),
            ("a1.dc2 a2.dc2 a3.dc2", "a[1-3].dc2"),
            ("10.0.0.1 10.0.0.2", "10.0.0.[1-2]"),
            ("x99999999999999999999 x1", "x[1,99999999999999999999]"),
        ] {
            let hosts: Vec<HostName> = names.split(' ').map(|name| name.parse().unwrap()).collect();
            assert_eq!(ranges(&hosts), folded);
        }
    }
}
