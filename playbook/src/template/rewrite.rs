//! Rewrites Ansible's dialect of Jinja into minijinja's.
//!
//! - In Ansible an undefined value passes through attributes and filters, and fails only when it is
//!   used. minijinja's strict mode fails at once, so what `default` or `is defined` looks at is
//!   handed to a function that catches that failure.
//! - Backslashes in a string inside `{{ }}` stand for themselves.
//! - `'%s' % x` formats, and a list or map made by `set` can be changed in place.

use std::ops::Range;

use super::lexer::{self, Token, text_at};
use crate::words::unquote;

pub(super) const BUILTIN: &str = "ansible.builtin.";
pub(super) const MUTATORS: [&str; 3] = ["append", "extend", "update"];

pub(super) const TRY_EVALUATE: &str = "_hostq_attempt";
pub(super) const RENDER: &str = "_hostq_render";
pub(super) const PERCENT: &str = "_hostq_percent";
pub(super) const MUTABLE: &str = "_hostq_mutable";

pub(super) fn template(source: &str) -> String {
    let mutates = MUTATORS.iter().any(|name| source.contains(&format!(".{name}(")));
    let edits = lexer::code_in(source).into_iter().map(|found| {
        let written = &source[found.range.clone()];
        let mut rewritten = code(&prepare(written, found.prints, false));
        if mutates && let Some((target, value)) = assignment(&rewritten) {
            rewritten = format!("{target}= {MUTABLE}(({value})) ");
        }
        (found.range, rewritten)
    });
    apply(source, edits.collect())
}

/// A bare expression, as `when` takes.
pub(super) fn expression(source: &str) -> String {
    code(&prepare(source, false, true))
}

fn assignment(code: &str) -> Option<(&str, &str)> {
    code.trim_start().starts_with("set ").then(|| code.split_once('='))?
}

/// Rewrites strings and plugin names. Unlike [`code`], it must not run twice on the same text.
pub(super) fn prepare(source: &str, literal_backslashes: bool, nested_templates: bool) -> String {
    let tokens: Vec<Token> = lexer::tokens(source).collect();
    let mut edits = Vec::new();
    let mut lookup_ends = 0;
    for (index, token) in tokens.iter().enumerate() {
        if matches!(token.text, "lookup" | "query" | "q") && text_at(&tokens, index + 1) == "(" {
            lookup_ends = lookup_ends.max(lexer::partner(&tokens, index + 1).unwrap_or(0));
        }
        let names_plugin =
            index > 0 && (tokens[index - 1].text == "|" || lexer::is_test(&tokens, index));
        if names_plugin && source[token.start..].starts_with(BUILTIN) {
            edits.push((token.start..token.start + BUILTIN.len(), String::new()));
        } else if token.is_string() {
            let mut text = token.text.to_owned();
            if literal_backslashes {
                text = double_backslashes(&text);
            }
            if (nested_templates || index < lookup_ends) && holds_template(unquote(&text)) {
                text = format!("{RENDER}({text})");
            }
            edits.push((token.start..token.end(), text));
        }
    }
    apply(source, edits)
}

fn holds_template(text: &str) -> bool {
    text.find("{{").is_some_and(|open| text[open..].contains("}}"))
}

fn double_backslashes(string: &str) -> String {
    let mut doubled = String::new();
    let mut chars = string.chars().peekable();
    while let Some(c) = chars.next() {
        match chars.next_if(|_| c == '\\') {
            Some('\\') => doubled += r"\\\\",
            Some(quote) if string.starts_with(quote) => doubled.extend([c, quote]),
            Some(other) => doubled.extend([c, c, other]),
            None => doubled.push(c),
        }
    }
    doubled
}

/// Rewrites code that has been through [`prepare`].
pub(super) fn code(source: &str) -> String {
    let tokens: Vec<Token> = lexer::tokens(source).collect();
    let span = |first: usize, last: usize| tokens[first].start..tokens[last].end();
    let deferred = |range: &Range<usize>| {
        let text = source[range.clone()].replace('\\', r"\\").replace('"', "\\\"");
        format!("{TRY_EVALUATE}(\"{text}\")")
    };
    let mut edits = Vec::new();
    let mut defer = |first, last| edits.push((span(first, last), deferred(&span(first, last))));
    let mut formats = Vec::new();
    for (index, token) in tokens.iter().enumerate().skip(1) {
        let before = tokens[index - 1];
        let is_filter = before.text == "|";
        let subject_ends = match token.text {
            "default" | "d" | "mandatory" | "type_debug" if is_filter => index.checked_sub(2),
            "defined" | "undefined" if lexer::is_test(&tokens, index) => {
                index.checked_sub(if before.text == "not" { 3 } else { 2 })
            }
            _ => None,
        };
        if let Some(last) = subject_ends
            && let Some(first) = lexer::operand_start(&tokens, last)
        {
            defer(first, last);
        }
        if is_filter && matches!(token.text, "default" | "d" | "ternary") {
            for argument in lexer::arguments(&tokens, index + 1) {
                let is_constant = argument.len() == 1 && tokens[argument.start].is_string();
                if !is_constant && text_at(&tokens, argument.start + 1) != "=" {
                    defer(argument.start, argument.end - 1);
                }
            }
        }
        if token.text == "%"
            && before.is_string()
            && let Some(last) = lexer::operand_end(&tokens, index + 1)
        {
            let values = deferred(&span(index + 1, last));
            formats.push((span(index - 1, last), format!("{PERCENT}({}, {values})", before.text)));
        }
    }
    edits.extend(formats);
    apply(source, edits)
}

/// Makes the outermost edits. Code inside one is rewritten when it is evaluated.
fn apply(source: &str, mut edits: Vec<(Range<usize>, String)>) -> String {
    edits.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
    let mut result = String::new();
    let mut copied = 0;
    for (range, replacement) in edits {
        if range.start >= copied {
            result += &source[copied..range.start];
            result += &replacement;
            copied = range.end;
        }
    }
    result + &source[copied..]
}
