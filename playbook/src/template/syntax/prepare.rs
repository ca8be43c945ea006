//! Rewrites the few things that Jinja reads one way and minijinja's parser another.

use std::ops::Range;

use minijinja::{Error, ErrorKind};

use super::Syntax;
use super::lexer::{self, Token};

/// A tree is built by recursion, so a longer chain of operators or branches could overflow the stack.
pub(super) const MOST_TOKENS: usize = 10_000;

pub(super) fn template(text: &str, syntax: &Syntax) -> Result<String, Error> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if text.matches("elif").count() > MOST_TOKENS {
        return Err(bad(format!("this template has more than {MOST_TOKENS} branches")));
    }
    let mut edits = Vec::new();
    for found in lexer::code_in(&text, syntax) {
        let written = &text[found.range.clone()];
        if !found.prints && written.trim() == "raw" {
            // In Jinja, `trim_blocks` leaves the newline after `{% raw %}`.
            if text[found.range.end..].starts_with(&syntax.block[1]) {
                edits.push((found.range, " raw +".into()));
            }
        } else {
            edits.push((found.range, code(written, found.prints, syntax)?));
        }
    }
    Ok(apply(&text, edits))
}

fn code(written: &str, prints: bool, syntax: &Syntax) -> Result<String, Error> {
    let tokens: Vec<Token> = lexer::tokens(written).collect();
    if tokens.len() > MOST_TOKENS {
        return Err(bad(format!("this expression has more than {MOST_TOKENS} parts")));
    }
    let mut edits = Vec::new();
    let mut depth = 0_usize;
    let mut is_tuple = false;
    for (index, token) in tokens.iter().enumerate() {
        depth = (depth + usize::from(token.opens())).saturating_sub(token.closes().into());
        is_tuple |= depth == 0 && token.text == ",";
        let range = token.start..token.end();
        let follows_operand =
            index > 0 && (tokens[index - 1].is_atom() || tokens[index - 1].closes());
        // The sign of an exponent, as in `1e+3`, follows a word too.
        if token.text == "+" && !follows_operand {
            edits.push((range, "--".into()));
        } else if token.is_string() && token.text.len() > 1 && token.text.contains(['\\', '\n']) {
            let inside = token.text[1..].strip_suffix(&token.text[..1]);
            let inside = inside.ok_or_else(|| bad("a string has no end"))?;
            let inside = inside.replace('\n', &syntax.newline);
            let meant =
                if prints && syntax.literal_backslashes { inside } else { unescape(&inside)? };
            // The same number of lines, so that an error's line is right.
            let lines = "\n".repeat(token.text.matches('\n').count());
            edits.push((range, format!("{}{lines}", serde_json::Value::from(meant))));
        }
    }
    let code = apply(written, edits);
    Ok(match tokens.iter().position(|token| token.text == "in") {
        _ if is_tuple && prints => format!(" ({code}) "),
        Some(_) if is_tuple && tokens[0].text == "for" => bracket_loop_items(&code),
        _ => code,
    })
}

/// `for x in 1, 2` loops over a tuple.
fn bracket_loop_items(code: &str) -> String {
    let mut tokens = lexer::tokens(code).skip_while(|token| token.text != "in");
    let Some(start) = tokens.next().map(|token| token.end()) else { return code.into() };
    let mut depth = 0_usize;
    let end = tokens.find(|token| {
        depth = (depth + usize::from(token.opens())).saturating_sub(token.closes().into());
        depth == 0 && matches!(token.text, "if" | "recursive")
    });
    let end = end.map_or(code.len(), |token| token.start);
    format!("{} ({}) {}", &code[..start], &code[start..end], &code[end..])
}

/// The inside of a string literal, as Python reads it. A backslash that starts no escape stays.
pub(super) fn unescape(inside: &str) -> Result<String, Error> {
    let mut meant = String::new();
    let mut rest = inside;
    while let Some((before, after)) = rest.split_once('\\') {
        meant += before;
        let Some(first) = after.chars().next() else {
            return Err(bad("a string ends with a backslash"));
        };
        rest = &after[first.len_utf8()..];
        let (digits, radix) = match first {
            'x' | 'u' | 'U' => {
                let length =
                    [('x', 2), ('u', 4)].iter().find(|own| own.0 == first).map_or(8, |own| own.1);
                let digits = rest.get(..length).unwrap_or_default();
                rest = &rest[digits.len()..];
                (digits, 16)
            }
            '0'..='7' => {
                let length =
                    after.bytes().take(3).take_while(|b| (b'0'..=b'7').contains(b)).count();
                rest = &after[length..];
                (&after[..length], 8)
            }
            'N' => {
                return Err(bad(r"`\N` in a string is not supported; write the character itself"));
            }
            '\n' => continue,
            _ => {
                match "\\'\"abfnrtv".find(first) {
                    Some(index) => meant.push(b"\\'\"\x07\x08\x0c\n\r\t\x0b"[index].into()),
                    None => meant.extend(['\\', first]),
                }
                continue;
            }
        };
        let character = u32::from_str_radix(digits, radix).ok().and_then(char::from_u32);
        meant.push(
            character.ok_or_else(|| bad(format!(r"`\{first}` in a string names no character")))?,
        );
    }
    Ok(meant + rest)
}

fn bad(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::SyntaxError, problem.into())
}

fn apply(source: &str, edits: Vec<(Range<usize>, String)>) -> String {
    let mut result = String::new();
    let mut copied = 0;
    for (range, replacement) in edits {
        result.extend([&source[copied..range.start], &replacement]);
        copied = range.end;
    }
    result + &source[copied..]
}
