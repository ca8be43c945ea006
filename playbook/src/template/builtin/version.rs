//! The test `version`.

use std::cmp::Ordering;

use minijinja::{Error, Value};

use super::{Call, Entry};
use crate::template::python::{as_text, text};
use crate::template::value::{Answer, invalid};

pub(super) const TESTS: &[Entry] =
    &[("version version_compare", "version operator strict version_type", version)];

/// A number comes before a word, where the scheme lets them be compared.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part<'a> {
    Number(u128),
    Word(&'a str),
}

/// The release's numbers, whether it is final, and the parts of its pre-release.
type Release<'a> = (Vec<u128>, bool, Vec<Part<'a>>);

fn version(input: &Value, call: &Call) -> Answer {
    let other = call.need("version")?;
    if !input.is_true() || !other.is_true() {
        return Err(invalid("a version cannot be empty"));
    }
    let scheme = match (call.some("strict"), call.some("version_type")) {
        (Some(_), Some(_)) => return Err(invalid("give `strict` or `version_type`, not both")),
        (Some(strict), None) if strict.is_true() => "strict",
        (_, scheme) => scheme.map_or(Ok("loose"), as_text)?,
    };
    let (left, right) = (text(input)?, text(other)?);
    let by = |parse: fn(&str) -> Option<Release>| {
        let parsed = |text| {
            parse(text).ok_or_else(|| invalid(format!("`{text}` is not a {scheme} version")))
        };
        Ok::<_, Error>(parsed(&left)?.cmp(&parsed(&right)?))
    };
    let operator = call.text("operator", "eq")?;
    let holds = match operator {
        "==" | "=" | "eq" => Ordering::is_eq,
        "!=" | "<>" | "ne" => Ordering::is_ne,
        "<" | "lt" => Ordering::is_lt,
        "<=" | "le" => Ordering::is_le,
        ">" | "gt" => Ordering::is_gt,
        ">=" | "ge" => Ordering::is_ge,
        other => return Err(invalid(format!("`{other}` is not a comparison"))),
    };
    let order = match scheme {
        "loose" => loose(&left, &right)?,
        "strict" => by(strict)?,
        "semver" | "semantic" => by(semantic)?,
        "pep440" => {
            let parsed = |text: &str| text.parse::<pep440_rs::Version>().map_err(invalid);
            parsed(&left)?.cmp(&parsed(&right)?)
        }
        _ => return Err(invalid(format!("`{scheme}` is not a version_type"))),
    };
    Ok(holds(order).into())
}

fn number(text: &str) -> Option<u128> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn numbers(text: &str) -> Option<Vec<u128>> {
    text.split('.').map(number).collect()
}

fn part(text: &str) -> Part<'_> {
    number(text).map_or(Part::Word(text), Part::Number)
}

/// Runs of digits, of small letters, and of anything else but dots.
fn runs(version: &str) -> Vec<Part<'_>> {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_lowercase(), *byte == b'.');
    let runs = version.as_bytes().chunk_by(|a, b| class(a) == class(b)).flat_map(str::from_utf8);
    runs.filter(|run| !run.starts_with('.')).map(part).collect()
}

fn loose(left: &str, right: &str) -> Result<Ordering, Error> {
    let (ours, theirs) = (runs(left), runs(right));
    match ours.iter().zip(&theirs).find(|(one, other)| one != other) {
        Some((Part::Number(_), Part::Word(_)) | (Part::Word(_), Part::Number(_))) => {
            Err(invalid(format!(
                "the versions `{left}` and `{right}` cannot be compared: one has a word where the other has a number"
            )))
        }
        _ => Ok(ours.cmp(&theirs)),
    }
}

/// Two or three numbers, and then perhaps `a` or `b` with another.
fn strict(version: &str) -> Option<Release<'_>> {
    let (release, suffix) = version.split_at(version.find(['a', 'b']).unwrap_or(version.len()));
    let mut release = numbers(release).filter(|release| matches!(release.len(), 2 | 3))?;
    release.resize(3, 0);
    let pre = match suffix.split_at_checked(1) {
        Some((letter, digits)) => vec![Part::Word(letter), Part::Number(number(digits)?)],
        None => Vec::new(),
    };
    Some((release, pre.is_empty(), pre))
}

fn semantic(version: &str) -> Option<Release<'_>> {
    let (version, build) = version.split_once('+').unwrap_or((version, "0"));
    let (release, pre) =
        version.split_once('-').map_or((version, None), |(release, pre)| (release, Some(pre)));
    let pre: Vec<&str> = pre.into_iter().flat_map(|pre| pre.split('.')).collect();
    let is_identifier = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let is_padded = |word: &str| word.len() > 1 && word.starts_with('0') && number(word).is_some();
    let is_valid = build.split('.').chain(pre.iter().copied()).all(is_identifier)
        && !release.split('.').chain(pre.iter().copied()).any(is_padded);
    let release = numbers(release).filter(|release| is_valid && release.len() == 3)?;
    Some((release, pre.is_empty(), pre.into_iter().map(part).collect()))
}
