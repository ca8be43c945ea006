//! Finds the code in a template and cuts it into tokens, for the rewriter and the static checks.
//!
//! minijinja's lexer cannot do this. It decodes each string, so it fails on `'C:\users'`, which is
//! what the rewriter must mend. It also fails on the shell text that `check::reads_field` searches.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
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
pub(super) struct Code {
    pub range: Range<usize>,
    pub prints: bool,
}

pub(super) fn code_in(template: &str) -> Vec<Code> {
    let mut found = Vec::new();
    let mut position = 0;
    while let Some(brace) = template[position..].find('{') {
        position += brace + 1;
        let closer = match template[position..].chars().next() {
            Some('{') => "}}",
            Some('%') => "%}",
            Some('#') => {
                position += template[position..].find("#}").unwrap_or(template.len() - position);
                continue;
            }
            _ => continue,
        };
        let start = position + 1;
        let Some(length) = code_length(&template[start..], closer) else { break };
        position = start + length + 2;
        let inside = &template[start..start + length];
        let code = inside.strip_prefix(['-', '+']).unwrap_or(inside);
        let start = start + inside.len() - code.len();
        let code = code.strip_suffix(['-', '+']).unwrap_or(code);
        if closer == "%}" && code.trim() == "raw" {
            position += template[position..].find("endraw").unwrap_or(template.len() - position);
        } else {
            found.push(Code { range: start..start + code.len(), prints: closer == "}}" });
        }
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

pub(super) fn tokens(code: &str) -> impl Iterator<Item = Token<'_>> {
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

pub(super) fn text_at<'a>(tokens: &[Token<'a>], index: usize) -> &'a str {
    tokens.get(index).map_or("", |token| token.text)
}

/// The bracket that matches the one at `index`, in whichever direction it lies.
pub(super) fn partner(tokens: &[Token], index: usize) -> Option<usize> {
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

/// Where the operand that ends at `last` starts, with its attributes, calls and filters.
pub(super) fn operand_start(tokens: &[Token], mut last: usize) -> Option<usize> {
    loop {
        if tokens[last].closes() {
            last = partner(tokens, last)?;
            let applies = last > 0 && (tokens[last - 1].is_atom() || tokens[last - 1].closes());
            if !applies {
                return Some(last);
            }
            last -= 1;
        } else if last >= 2 && matches!(tokens[last - 1].text, "." | "|") {
            last -= 2;
        } else if last >= 2
            && matches!(tokens[last - 1].text, "is" | "not")
            && is_test(tokens, last)
        {
            last = last.checked_sub(if tokens[last - 1].text == "is" { 2 } else { 3 })?;
        } else {
            return tokens[last].is_atom().then_some(last);
        }
    }
}

/// Where the operand that starts at `first` ends.
pub(super) fn operand_end(tokens: &[Token], first: usize) -> Option<usize> {
    let mut last = if tokens.get(first)?.opens() { partner(tokens, first)? } else { first };
    loop {
        match text_at(tokens, last + 1) {
            "(" | "[" => last = partner(tokens, last + 1)?,
            "." | "|" if last + 2 < tokens.len() => last += 2,
            _ => return Some(last),
        }
    }
}

/// Whether the token at `index` names a test.
pub(super) fn is_test(tokens: &[Token], index: usize) -> bool {
    let before = |count| index.checked_sub(count).map_or("", |at| tokens[at].text);
    tokens[index].text != "not" && (before(1) == "is" || (before(1) == "not" && before(2) == "is"))
}

/// The token ranges of the arguments in the parentheses that open at `open`.
pub(super) fn arguments(tokens: &[Token], open: usize) -> Vec<Range<usize>> {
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
