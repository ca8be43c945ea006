//! Ansible's ways of cutting text into words.

use std::ops::Range;

/// Splits as Python's `shlex.split` does. Unlike a shell, it keeps a word that starts with `#`.
pub fn split(text: &str) -> Result<Vec<String>, String> {
    split_until(text, None)
}

/// As [`split`], but an unquoted `comment` character ends the text.
pub(crate) fn split_until(text: &str, comment: Option<char>) -> Result<Vec<String>, String> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('"'), '\\') => word
                .get_or_insert_default()
                .push(chars.next_if(|c| "\"\\".contains(*c)).unwrap_or(c)),
            (None, '\\') => {
                let escaped = chars.next().ok_or("the text ends in a backslash")?;
                word.get_or_insert_default().push(escaped);
            }
            (None, '\'' | '"') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (None, ' ' | '\t' | '\r' | '\n') => words.extend(word.take()),
            (None, _) if Some(c) == comment => break,
            _ => word.get_or_insert_default().push(c),
        }
    }
    match quote {
        Some(open) => Err(format!("a {open} quote is never closed")),
        None => Ok(words.into_iter().chain(word).collect()),
    }
}

/// The first word of `text`, and the rest as it was written.
pub(crate) fn first(text: &str) -> Result<(String, &str), String> {
    let end = spans(text).0.first().map_or(0, |span| span.end);
    Ok((split(&text[..end])?.concat(), text[end..].trim_start()))
}

/// Quotes text as one word for a POSIX shell.
pub(crate) fn quote(text: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c);
    if !text.is_empty() && text.chars().all(is_safe) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', "'\"'\"'"))
}

/// Drops each backslash that is a word by itself, outside quotes, and joins its line to the next.
pub(crate) fn join_continued(text: &str) -> String {
    let (mut joined, mut quote, mut continues) = (String::new(), None, false);
    for (number, line) in text.split('\n').enumerate() {
        let line = if continues { line.strip_prefix(' ').unwrap_or(line) } else { line };
        joined.extend((number > 0).then_some(if continues { ' ' } else { '\n' }));
        let mut kept = Vec::new();
        continues = false;
        for word in line.split(' ') {
            if word == "\\" && quote.is_none() {
                continues = true;
                continue;
            }
            let unescaped = word.char_indices().filter(|(at, _)| !word[..*at].ends_with('\\'));
            for (_, mark) in unescaped.filter(|(_, c)| matches!(c, '"' | '\'')) {
                quote = if quote == Some(mark) { None } else { quote.or(Some(mark)) };
            }
            kept.push(word);
        }
        joined += &kept.join(" ");
    }
    joined
}

/// Old-style arguments, taken apart before any template is rendered, so that a variable's value can
/// never add an argument.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Pairs {
    pub named: Vec<(String, String)>,
    /// What is left, with its spacing as written.
    pub rest: String,
}

/// Takes the `key=value` words whose keys are `wanted` out of `text`.
pub(crate) fn pairs(text: &str, wanted: impl Fn(&str) -> bool) -> Result<Pairs, String> {
    let (spans, open_quote) = spans(text);
    let mut pairs = Pairs::default();
    let mut copied = 0;
    for span in &spans {
        let Some((key, value)) = text[span.clone()].split_once('=') else { continue };
        if key.is_empty() || !wanted(key) {
            continue;
        }
        if let Some(open) = open_quote.filter(|_| span.end == text.len()) {
            return Err(format!("a {open} quote is never closed"));
        }
        pairs.named.push((key.into(), unescape(unquote(value))));
        pairs.rest += text[copied..span.start].trim_end_matches(' ');
        copied = span.end;
    }
    pairs.rest += &text[copied..];
    if !pairs.named.is_empty() {
        pairs.rest = pairs.rest.trim_start().into();
    }
    Ok(pairs)
}

/// The words of `text`, where quotes and Jinja's delimiters hold a word together; and the quote that
/// is still open at the end.
fn spans(text: &str) -> (Vec<Range<usize>>, Option<char>) {
    let mut spans = Vec::new();
    let (mut start, mut quote, mut depth, mut previous) = (None, None, 0_usize, ' ');
    for (index, c) in text.char_indices() {
        match (previous, c) {
            ('{', '{' | '%') => depth += 1,
            ('}' | '%', '}') => depth = depth.saturating_sub(1),
            ('\\', _) => {}
            (_, '\'' | '"') if depth > 0 => {}
            (_, '\'' | '"') if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => {}
        }
        if c.is_ascii_whitespace() && quote.is_none() && depth == 0 {
            spans.extend(start.take().map(|start| start..index));
        } else {
            start.get_or_insert(index);
        }
        previous =
            if matches!((previous, c), ('\\', '\\') | ('{', '{') | ('}', '}')) { ' ' } else { c };
    }
    spans.extend(start.map(|start| start..text.len()));
    (spans, quote)
}

pub(crate) fn unquote(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

pub(crate) fn unescape(text: &str) -> String {
    let mut plain = String::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        plain.push(match chars.next_if(|next| c == '\\' && "ntr\\'\"".contains(*next)) {
            Some('n') => '\n',
            Some('t') => '\t',
            Some('r') => '\r',
            Some(itself) => itself,
            None => c,
        });
    }
    plain
}

pub(crate) fn is_identifier(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn quotes_and_templates_hold_a_pair_together() {
        let found = pairs(r#"a={{ x | f('p q') }} b="c \"d\" e" f='' g=h=i"#, |_| true).unwrap();
        let named: Vec<_> = found.named.iter().map(|(k, v)| (k.as_str(), v.as_str())).collect();
        assert_eq!(
            named,
            [("a", "{{ x | f('p q') }}"), ("b", "c \"d\" e"), ("f", ""), ("g", "h=i")]
        );
        assert_eq!(found.rest, "");
    }

    #[test]
    fn a_command_keeps_its_spacing_and_its_own_pairs() {
        let found = pairs("chdir=/x make  A=1 'chdir=y' chdir=/z\nls\n", |key| key == "chdir");
        assert_eq!(found.unwrap().rest, "make  A=1 'chdir=y'\nls\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn quoted_words_split_back_into_themselves(words in prop::collection::vec("[ -~\n\té]{0,8}", 0..5)) {
            let line: Vec<_> = words.iter().map(|word| quote(word)).collect();
            prop_assert_eq!(split(&line.join(" ")), Ok(words));
        }
    }
}
