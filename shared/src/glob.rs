//! Globs of host names, with ranges of numbers, for targets and for the patterns of plays.

use std::ops::RangeInclusive;

use globset::{GlobBuilder, GlobMatcher};

use crate::text::quoted;

const MOST_NUMBERS: usize = 10_000;

/// Splits at commas, except those inside `{a,b}` and `[1,3]`.
pub fn split(target: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    target.split(move |c| {
        depth = match c {
            '{' | '[' => depth + 1,
            '}' | ']' => depth.saturating_sub(1),
            _ => depth,
        };
        c == ',' && depth == 0
    })
}

/// Compiles a glob that ignores case. The error is a message for the user.
pub fn glob(pattern: &str) -> Result<GlobMatcher, String> {
    let unusable = |why: &str| format!("{} is not a usable pattern: {why}", quoted(pattern));
    if pattern.contains("{{") {
        return Err(unusable("it looks like a variable that was never expanded"));
    }
    let expanded = expand_ranges(pattern).map_err(unusable)?;
    let glob = GlobBuilder::new(&expanded).case_insensitive(true).build();
    let glob = glob.map_err(|error| unusable(&error.kind().to_string()))?;
    // A set reports a pattern that is too deep to compile, where a lone matcher would panic.
    globset::GlobSet::new([&glob]).map_err(|_| unusable("it is nested too deeply"))?;
    Ok(glob.compile_matcher())
}

/// Spells `[8-10,12]` out as `{8,9,10,12}`. Reports print hosts that way, and read as a class of
/// characters, `web[10-20]` would quietly mean web0, web1 and web2. So would a mistyped range.
fn expand_ranges(pattern: &str) -> Result<String, &'static str> {
    let (mut expanded, mut rest, mut room) = (String::new(), pattern, MOST_NUMBERS);
    while let Some((before, after)) = rest.split_once('[')
        && let Some((inside, after)) = after.split_once(']')
    {
        if is_meant_as_ranges(inside) {
            let ranges: Option<Vec<_>> = inside.split(',').map(number_range).collect();
            let ranges = ranges.ok_or(
                "write ranges as in [1-20,25], from low to high, with no step and no `!` inside",
            )?;
            let spelt = ranges
                .into_iter()
                .flat_map(|(range, width)| range.map(move |n| format!("{n:0width$}")));
            let numbers: Vec<String> = spelt.take(room + 1).collect();
            room = room.checked_sub(numbers.len()).ok_or("it spans too many numbers")?;
            expanded += &format!("{before}{{{}}}", numbers.join(","));
        } else {
            expanded += &format!("{before}[{inside}]");
        }
        rest = after;
    }
    Ok(expanded + rest)
}

/// Whether it has a number and punctuation, and is no plain class such as `[a-f0-9]` or `[!1-3]`.
fn is_meant_as_ranges(inside: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let is_letter = |c: char| c.is_ascii_alphabetic() || c == '_';
    let members = inside.trim_start_matches(['!', '^']);
    let has_long_number = members.split(|c| !is_digit(c)).any(|number| number.len() > 1);
    let is_class = members.len() < inside.len() || members.contains(is_letter);
    members.contains(is_digit)
        && members.contains(|c| !is_digit(c) && !is_letter(c))
        && (has_long_number || !is_class)
}

/// `08-12`, Ansible's `08:12`, or `7`, and the width that its numbers are padded to.
fn number_range(text: &str) -> Option<(RangeInclusive<u128>, usize)> {
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
    (!range.is_empty()).then_some((range, first.trim().len()))
}
