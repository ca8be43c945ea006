//! Finds the code in a template and cuts it into tokens, for `prepare` and the static checks.
//!
//! minijinja's lexer cannot do this. It decodes each string, so it fails on `'C:\users'`, which is
//! what `prepare` must mend. It also fails on the shell text that `check::reads_field` searches.

use std::ops::Range;

use super::Syntax;

#[derive(Clone, Copy, Debug)]
pub(in crate::template) struct Token<'a> {
    pub text: &'a str,
    pub start: usize,
}

const KEYWORDS: [&str; 11] =
    ["and", "or", "not", "in", "is", "if", "elif", "else", "for", "set", "do"];

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn is_string(&self) -> bool {
        self.text.starts_with(['\'', '"'])
    }

    /// A name, a number or a string.
    pub fn is_atom(&self) -> bool {
        self.is_string() || (self.text.starts_with(is_word) && !KEYWORDS.contains(&self.text))
    }

    pub fn opens(&self) -> bool {
        matches!(self.text, "(" | "[" | "{")
    }

    pub fn closes(&self) -> bool {
        matches!(self.text, ")" | "]" | "}")
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The inside of one `{{ }}` or `{% %}`.
pub(in crate::template) struct Code {
    pub range: Range<usize>,
    pub prints: bool,
}

pub(in crate::template) fn code_in(template: &str, syntax: &Syntax) -> Vec<Code> {
    let mut delimiters = [&syntax.variable, &syntax.block, &syntax.comment];
    delimiters.sort_by_key(|[opener, _]| std::cmp::Reverse(opener.len()));
    let opens =
        |at: usize| delimiters.into_iter().find(|pair| template[at..].starts_with(&pair[0]));
    let mut found = Vec::new();
    let mut position = 0;
    while let Some((at, pair)) = template[position..]
        .char_indices()
        .find_map(|(offset, _)| Some((position + offset, opens(position + offset)?)))
    {
        let [opener, closer] = pair;
        let start = at + opener.len();
        let is_comment = *pair == syntax.comment;
        let rest = &template[start..];
        let length = if is_comment { rest.find(closer) } else { code_length(rest, closer) };
        let Some(length) = length else { break };
        position = start + length + closer.len();
        if is_comment {
            continue;
        }
        let code = rest[..length].strip_prefix(['-', '+']).unwrap_or(&rest[..length]);
        let start = start + length - code.len();
        let code = code.strip_suffix(['-', '+']).unwrap_or(code);
        let prints = *pair == syntax.variable;
        if !prints && code.trim() == "raw" {
            position += template[position..].find("endraw").unwrap_or(template.len() - position);
        }
        found.push(Code { range: start..start + code.len(), prints });
    }
    found
}

fn code_length(text: &str, closer: &str) -> Option<usize> {
    let mut depth = 0_usize;
    tokens(text).find_map(|token| {
        if depth == 0 && text[token.start..].starts_with(closer) {
            return Some(token.start);
        }
        depth = (depth + usize::from(token.opens())).saturating_sub(token.closes().into());
        None
    })
}

pub(in crate::template) fn tokens(code: &str) -> impl Iterator<Item = Token<'_>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let rest = code[position..].trim_start();
        let start = code.len() - rest.len();
        let first = rest.chars().next()?;
        let length = match first {
            '\'' | '"' => {
                let mut escaped = false;
                let closing = rest[1..].find(|c| {
                    let closes = c == first && !escaped;
                    escaped = c == '\\' && !escaped;
                    closes
                });
                closing.map_or(rest.len(), |index| index + 2)
            }
            '=' | '!' | '<' | '>' if rest[1..].starts_with('=') => 2,
            _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        position = start + length;
        Some(Token { text: &rest[..length], start })
    })
}

pub(in crate::template) fn text_at<'a>(tokens: &[Token<'a>], index: usize) -> &'a str {
    tokens.get(index).map_or("", |token| token.text)
}

/// The bracket that matches the one at `index`, in whichever direction it lies.
pub(in crate::template) fn partner(tokens: &[Token], index: usize) -> Option<usize> {
    let mut depth = 0;
    let balances = |at: &usize| {
        depth += i32::from(tokens[*at].opens()) - i32::from(tokens[*at].closes());
        depth == 0
    };
    if tokens.get(index)?.opens() {
        (index..tokens.len()).find(balances)
    } else {
        (0..=index).rev().find(balances)
    }
}

/// Whether the token at `index` names a test.
pub(in crate::template) fn is_test(tokens: &[Token], index: usize) -> bool {
    let before = |count| index.checked_sub(count).map_or("", |at| tokens[at].text);
    tokens[index].text != "not" && (before(1) == "is" || (before(1) == "not" && before(2) == "is"))
}

/// The token ranges of the arguments in the parentheses that open at `open`.
pub(in crate::template) fn arguments(tokens: &[Token], open: usize) -> Vec<Range<usize>> {
    let close = partner(tokens, open).filter(|_| text_at(tokens, open) == "(").unwrap_or(open);
    let mut found = Vec::new();
    let (mut start, mut index) = (open + 1, open + 1);
    while index <= close {
        if index == close || tokens[index].text == "," {
            found.extend((start < index).then_some(start..index));
            start = index + 1;
        } else if tokens[index].opens() {
            index = partner(tokens, index).unwrap_or(index);
        }
        index += 1;
    }
    found
}
