//! People's text: reading it as it was saved, and showing it safely.

use std::{borrow::Cow, fmt::Write, time::Duration};

use encoding_rs::UTF_8;

const HAS_NUL: &str = "has a NUL byte, as in a binary file or in UTF-16 with no byte order mark";

/// A file that is not text.
#[derive(Debug, thiserror::Error)]
#[error("line {line} {fault}; save the file as UTF-8")]
pub struct NotText {
    line: usize,
    fault: &'static str,
}

/// Reads UTF-8, or UTF-16 that begins with a byte order mark, and ends every line with `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, fault) = decode_lossy(bytes);
    fault.map_or(Ok(text), Err)
}

/// As [`decode`], but it also gives the text that has a fault, with U+FFFD for each bad sequence.
pub(crate) fn decode_lossy(bytes: &[u8]) -> (String, Option<NotText>) {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    let mut text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    if text.contains('\r') {
        text = text.replace('\r', "\n");
    }
    let fault = match text.find('\0') {
        Some(at) => Some((at, HAS_NUL)),
        None if is_malformed => {
            let fault = if encoding == UTF_8 { "is not UTF-8" } else { "is not UTF-16" };
            text.find(char::REPLACEMENT_CHARACTER).map(|at| (at, fault))
        }
        None => None,
    };
    let line_of = |at| 1 + text[..at].matches('\n').count();
    let fault = fault.map(|(at, fault)| NotText { line: line_of(at), fault });
    (text, fault)
}

/// Escapes what a terminal would act on. Newlines and tabs stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let acts = |c: char| (c.is_control() && c != '\n' && c != '\t') || reorders(c);
    if !text.contains(acts) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let _ = match c {
            '\r' => safe.write_str("\\r"),
            _ if !acts(c) => safe.write_char(c),
            '\0'..='\x7f' => write!(safe, "\\x{:02x}", c as u32),
            _ => write!(safe, "\\u{{{:x}}}", c as u32),
        };
    }
    safe.into()
}

/// The start of `text`, at most `bytes` long, with `…` where it was cut.
pub fn shortened(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(bytes)]).into()
    }
}

/// A value as an error message shows it: short, escaped and in quotes.
pub fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text, 200))
}

/// A program and its arguments, with quotes wherever they are needed to tell the arguments apart.
pub fn command_line(argv: &[String]) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./=:,@%+".contains(c);
    let quoted = |word: &String| match !word.is_empty() && word.chars().all(is_plain) {
        true => word.clone(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    Vec::from_iter(argv.iter().map(quoted)).join(" ")
}

/// `1 task`, or `3 tasks`.
pub fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `40ms`, `3.2s` or `1h 5m 3s`.
pub fn in_words(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{}ms", span.as_millis()),
        1..60 => format!("{:.1}s", span.as_secs_f64()),
        seconds => humantime::format_duration(Duration::from_secs(seconds)).to_string(),
    }
}

/// The first few of many names.
pub fn some_of(names: &[impl ToString]) -> String {
    const SHOWN: usize = 10;
    let shown: Vec<_> = names.iter().take(SHOWN).map(ToString::to_string).collect();
    match names.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = shortened(word, 200).to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= word.len().div_ceil(3))
        .min()
        .map(|(_, candidate)| candidate)
}

/// ` (did you mean "web1"?)`, or nothing where no candidate is near.
pub fn suggestion<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates).map(|near| format!(" (did you mean {near:?}?)")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let wide = |text: &str, unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
            text.encode_utf16().flat_map(unit).collect()
        };
        for saved in [
            "ab\né\n".into(),
            "\u{feff}ab\r\né\r\n".into(),
            "ab\ré\r".into(),
            wide("\u{feff}ab\r\né\r\n", u16::to_le_bytes),
            wide("\u{feff}ab\né\n", u16::to_be_bytes),
        ] {
            assert_eq!(decode(&saved).unwrap(), "ab\né\n");
        }
    }

    #[test]
    fn a_file_that_is_not_text_is_refused_with_its_line() {
        assert!(decode(b"a\nb\xe9\n").unwrap_err().to_string().starts_with("line 2 is not UTF-8"));
        assert!(decode(b"a\n\nb\0").unwrap_err().to_string().starts_with("line 3 has a NUL"));
        let cut = decode(b"\xff\xfea\0\n\0b").unwrap_err().to_string();
        assert!(cut.starts_with("line 2 is not UTF-16"), "{cut}");
        for unmarked in [b"a\0b\0\xe9\0", b"\0a\0b\0\xe9"] {
            assert!(decode(unmarked).unwrap_err().to_string().contains("no byte order mark"));
        }
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("a\x1b[2J\r\u{9b}\u{202e}\té\n"), "a\\x1b[2J\\r\\u{9b}\\u{202e}\té\n");
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        assert_eq!(nearest("wbe2", ["web1", "web2", "db1"]), Some("web2"));
        assert_eq!(nearest("mail", ["web1", "db1"]), None);
    }
}
