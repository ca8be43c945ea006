//! A result's `diff`, as the text that `--diff` shows.

use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

/// Past this, the differences are still true, but may not be the fewest.
const LONGEST_SEARCH: Duration = Duration::from_secs(1);

/// `diff` is one of Ansible's maps with `before` and `after`, or a list of them.
pub(crate) fn text(diff: &Value) -> String {
    if let Value::Array(all) = diff {
        return all.iter().map(text).collect();
    }
    let side = |name: &str| match &diff[name] {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => format!("{other:#}\n"),
    };
    let header = |name: &str| match diff[format!("{name}_header")].as_str() {
        Some(path) => format!("{name}: {path}"),
        None => name.into(),
    };
    let mut shown = String::new();
    for (key, why) in [
        ("dst_binary", "the destination is binary"),
        ("src_binary", "the source is binary"),
        ("dst_larger", "the destination is too large"),
        ("src_larger", "the source is too large"),
    ] {
        shown.extend(diff.get(key).map(|_| format!("diff skipped: {why}\n")));
    }
    if diff.get("before").and(diff.get("after")).is_some() {
        let (before, after) = (side("before"), side("after"));
        let lines = TextDiff::configure().timeout(LONGEST_SEARCH).diff_lines(&before, &after);
        shown += &lines.unified_diff().header(&header("before"), &header("after")).to_string();
    }
    shown + &side("prepared")
}
