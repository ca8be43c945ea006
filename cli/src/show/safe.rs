//! Making text safe for a terminal.

use std::{borrow::Cow, fmt::Write};

use hostq_shared::text::printable;

/// Text for a place in a line, where a line end could pass for another row.
pub fn one_line(text: &str) -> Cow<'_, str> {
    let safe = printable(text);
    if safe.contains(['\n', '\t']) {
        safe.replace('\n', "\\n").replace('\t', "\\t").into()
    } else {
        safe
    }
}

/// The same JSON, or piece of a JSON string, with escapes for what JSON lets through and a
/// terminal acts on: DEL, the C1 controls and the marks that reorder text.
pub fn safe_json(json: &str) -> Cow<'_, str> {
    if json.bytes().all(|byte| byte < 0x7f) {
        return json.into();
    }
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c >= '\x7f' && matches!(printable(c.encode_utf8(&mut [0; 4])), Cow::Owned(_)) {
            let _ = write!(safe, "\\u{:04x}", c as u32);
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn safe_json_has_the_same_value_and_no_control_characters() {
        let text = "é\x1b\x7f\u{9b}\u{202e}\\\u{85}😀";
        let json = serde_json::to_string(text).unwrap();
        assert_eq!(safe_json(&json), r#""é\u001b\u007f\u009b\u202e\\\u0085😀""#);
        assert_eq!(serde_json::from_str::<String>(&safe_json(&json)).unwrap(), text);
    }
}
