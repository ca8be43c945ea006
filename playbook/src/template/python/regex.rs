//! Python's regular expressions, translated for fancy-regex.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use fancy_regex::{Captures, Regex};
use minijinja::Error;

use crate::template::limits;
use crate::template::value::{invalid, unsupported};

const MOST_CACHED: usize = 500;

thread_local!(static CACHE: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default());

pub(crate) fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(pattern).map_err(|cause| format!("`{pattern}` is not a regular expression: {cause}"))
}

/// A pattern, translated for one text.
pub(in crate::template) struct Search<'a> {
    written: &'a str,
    translated: String,
    text: &'a str,
}

pub(in crate::template) type Match<'a> = Captures<'a, str>;

impl<'a> Search<'a> {
    /// `flags` has the letters of `(?im)`.
    pub fn new(written: &'a str, flags: &str, text: &'a str) -> Result<Self, Error> {
        let (mut flags, mut body) = (flags.to_owned(), written);
        while let Some((own, rest)) = body.strip_prefix("(?").and_then(|rest| rest.split_once(')'))
            && !own.is_empty()
            && own.chars().all(|flag| "imsux".contains(flag))
        {
            flags += own;
            body = rest;
        }
        let translated = translate(body, &flags, text).map_err(|part| {
            unsupported(format!("`{part}` in the regular expression `{written}`"))
        })?;
        let kept: String = "ims".chars().filter(|flag| flags.contains(*flag)).collect();
        Ok(Self { written, translated: format!("(?{kept}:{translated})"), text })
    }

    fn compiled(&self, before: &str, after: &str) -> Result<Rc<Regex>, Error> {
        let pattern = format!("{before}{}{after}", self.translated);
        CACHE.with_borrow_mut(|cache| {
            if let Some(regex) = cache.get(&pattern) {
                return Ok(regex.clone());
            }
            let regex = Rc::new(Regex::new(&pattern).map_err(|cause| {
                invalid(format!("`{}` is not a regular expression: {cause}", self.written))
            })?);
            if cache.len() >= MOST_CACHED {
                cache.clear();
            }
            cache.insert(pattern, regex.clone());
            Ok(regex)
        })
    }

    /// The first match. `before` and `after` are anchors, or empty.
    pub fn first(&self, before: &str, after: &str) -> Result<Option<Match<'a>>, Error> {
        self.compiled(before, after)?.captures(self.text).map_err(invalid)
    }

    /// The first `limit` matches. An empty match may follow any other, but not another empty one.
    pub fn all(&self, limit: usize) -> Result<Vec<Match<'a>>, Error> {
        let anywhere = self.compiled("", "")?;
        let (mut matches, mut position, mut was_empty) = (Vec::new(), 0, false);
        while matches.len() < limit && !(was_empty && position == self.text.len()) {
            let regex = if was_empty { self.compiled("", r"(?!\G)")? } else { anywhere.clone() };
            let Some(found) = regex.captures_from_pos(self.text, position).map_err(invalid)? else {
                break;
            };
            let range = found.get(0).map(|whole| whole.range()).unwrap_or_default();
            (position, was_empty) = (range.end, range.is_empty());
            matches.push(found);
            limits::check_count(matches.len())?;
        }
        Ok(matches)
    }

    /// The number of the group that has this name or number.
    pub fn group(&self, name: &str) -> Result<usize, Error> {
        let regex = self.compiled("", "")?;
        let index =
            name.parse().ok().or_else(|| regex.capture_names().position(|own| own == Some(name)));
        let index = index.filter(|index| *index < regex.captures_len());
        index.ok_or_else(|| invalid(format!("the regular expression has no group `{name}`")))
    }

    /// Python's `subn`.
    pub fn replace(&self, replacement: &str, limit: usize) -> Result<(String, usize), Error> {
        let parts = self.replacement(replacement)?;
        let (matches, mut out, mut copied) = (self.all(limit)?, String::new(), 0);
        for found in &matches {
            let range = found.get(0).map(|whole| whole.range()).unwrap_or_default();
            out += &self.text[copied..range.start];
            for (literal, group) in &parts {
                out.extend([
                    literal.as_str(),
                    group.and_then(|group| found.get(group)).map_or("", |part| part.as_str()),
                ]);
                limits::check_length(out.len())?;
            }
            copied = range.end;
        }
        Ok((out + &self.text[copied..], matches.len()))
    }

    /// Pieces of text, each with the group that follows it.
    fn replacement(&self, written: &str) -> Result<Vec<(String, Option<usize>)>, Error> {
        let (mut parts, mut rest) = (Vec::new(), written);
        while let Some((before, after)) = rest.split_once('\\') {
            let (mut literal, mut group) = (before.to_owned(), None);
            let digits = after.bytes().take_while(u8::is_ascii_digit).count();
            let first = after
                .chars()
                .next()
                .ok_or_else(|| invalid("the replacement ends with a backslash"))?;
            rest = &after[first.len_utf8()..];
            if let Some((name, after)) =
                after.strip_prefix("g<").and_then(|named| named.split_once('>'))
            {
                (group, rest) = (Some(self.group(name)?), after);
            } else if matches!(digits, 1 | 2) && first != '0' {
                (group, rest) = (Some(self.group(&after[..digits])?), &after[digits..]);
            } else if let Some(index) = "\\abfnrtv".find(first) {
                literal.push(b"\\\x07\x08\x0c\n\r\t\x0b"[index].into());
            } else if first.is_ascii_alphanumeric() {
                return Err(unsupported(format!(r"`\{first}` in a replacement")));
            } else {
                literal.extend(['\\', first]);
            }
            parts.push((literal, group));
        }
        parts.push((rest.into(), None));
        Ok(parts)
    }
}

/// The error is the part of the pattern that has no exact translation.
fn translate(pattern: &str, flags: &str, text: &str) -> Result<String, String> {
    let (mut out, mut rest) = (String::new(), pattern);
    let mut can_repeat = false;
    while let Some(c) = rest.chars().next() {
        let whole = rest;
        rest = &rest[c.len_utf8()..];
        let could_repeat = std::mem::replace(&mut can_repeat, true);
        let counts = rest.split_once('}').map(|(counts, _)| counts).filter(|counts| {
            let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
            c == '{'
                && !counts.is_empty()
                && [least, most].concat().bytes().all(|b| b.is_ascii_digit())
        });
        match c {
            _ if flags.contains('x') && (c == '#' || c.is_ascii_whitespace()) => {
                if c == '#' {
                    rest = rest.split_once('\n').map_or("", |(_, after)| after);
                }
                can_repeat = could_repeat;
            }
            '\\' if rest.starts_with(['A', 'Z', 'b', 'B']) => {
                if rest.starts_with('B') && text.is_empty() {
                    return Err(r"\B".into());
                }
                out.extend([
                    '\\',
                    if rest.starts_with('Z') { 'z' } else { char::from(rest.as_bytes()[0]) },
                ]);
                (rest, can_repeat) = (&rest[1..], false);
            }
            '\\' if rest.starts_with(|c| ('1'..='9').contains(&c))
                && !rest[1..].starts_with(|c: char| c.is_ascii_digit()) =>
            {
                out += &format!(r"(?:\{})", &rest[..1]);
                rest = &rest[1..];
            }
            '\\' => out += &escape(&mut rest, text)?,
            '[' => out += &class(&mut rest, text)?,
            '(' => {
                let openers = ["?:", "?=", "?!", "?<=", "?<!", "?P<", "?P=", "?>", "?i:", "?s:"];
                let opener = openers.into_iter().find(|opener| rest.starts_with(opener));
                if rest.starts_with('?') && opener.is_none() {
                    return Err(whole.chars().take(3).collect());
                }
                out.extend(["(", opener.unwrap_or_default()]);
                (rest, can_repeat) = (&rest[opener.map_or(0, str::len)..], false);
            }
            '^' | '|' | '$' => {
                // Without MULTILINE, Python's `$` also matches before a final newline.
                let looks_ahead = c == '$' && !flags.contains('m') && text.ends_with('\n');
                out += if looks_ahead { r"(?=\n?\z)" } else { &whole[..1] };
                can_repeat = false;
            }
            _ if "*+?".contains(c) || counts.is_some() => {
                if !could_repeat {
                    return Err(c.into());
                }
                out.push(c);
                if let Some(counts) = counts {
                    out.extend([if counts.starts_with(',') { "0" } else { "" }, counts, "}"]);
                    rest = &rest[counts.len() + 1..];
                }
                if let Some(after) = rest.strip_prefix(['?', '+']) {
                    out += &rest[..1];
                    rest = after;
                }
                can_repeat = false;
            }
            '{' | '}' | ']' => out += &literal(c),
            _ => out.push(c),
        }
    }
    Ok(out)
}

fn literal(c: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(c))
}

/// What follows a backslash, in a form that is right both inside and outside brackets.
fn escape(rest: &mut &str, text: &str) -> Result<String, String> {
    let c = rest.chars().next().ok_or(r"\")?;
    *rest = &rest[c.len_utf8()..];
    // Classes of ASCII are much quicker to compile.
    let set = match (c.to_ascii_lowercase(), text.is_ascii()) {
        ('d', true) => "0-9",
        ('d', false) => r"\p{Nd}",
        ('w', true) => "0-9A-Za-z_",
        ('w', false) => r"\p{L}\p{N}_",
        ('s', true) => r"\t-\r\x1c-\x20",
        ('s', false) => r"\s\x1c-\x1f",
        _ => "",
    };
    let digits = match c {
        _ if !set.is_empty() => {
            return Ok(format!("[{}{set}]", if c.is_uppercase() { "^" } else { "" }));
        }
        'a' | 'f' | 'n' | 'r' | 't' | 'v' => return Ok(format!(r"\{c}")),
        'x' => 2,
        'u' => 4,
        _ if c.is_ascii_alphanumeric() => return Err(format!(r"\{c}")),
        _ => return Ok(literal(c)),
    };
    let code =
        rest.get(..digits).and_then(|hex| char::from_u32(u32::from_str_radix(hex, 16).ok()?));
    let code = code.ok_or_else(|| format!(r"\{c}"))?;
    *rest = &rest[digits..];
    Ok(literal(code))
}

/// What follows a `[`. In Python, `[`, `&&`, `~~` and `--` mean nothing special there.
fn class(rest: &mut &str, text: &str) -> Result<String, String> {
    let mut out = String::from(if rest.starts_with('^') { "[^" } else { "[" });
    *rest = &rest[out.len() - 1..];
    let member = |rest: &mut &str| {
        let c = rest.chars().next().ok_or("[")?;
        *rest = &rest[c.len_utf8()..];
        if c == '\\' { escape(rest, text) } else { Ok(literal(c)) }
    };
    loop {
        let first = member(rest)?;
        out += &first;
        if rest.starts_with('-') && !rest.starts_with("-]") {
            *rest = &rest[1..];
            let last = member(rest)?;
            if first.starts_with('[') || last.starts_with('[') {
                return Err("-".into());
            }
            out.extend(["-", &last]);
        }
        if let Some(after) = rest.strip_prefix(']') {
            *rest = after;
            return Ok(out + "]");
        }
    }
}
