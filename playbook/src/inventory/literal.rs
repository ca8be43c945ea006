//! Python's literals. An INI value is one where it can be, so `True` is a boolean and `true` is text.

use minijinja::Value;

use crate::node::{Kind, Node};
use crate::place::Place;
use crate::words::unescape;

const DEEPEST: usize = 32;

pub(super) fn parse(text: &str, at: &Place) -> Option<Node> {
    let mut reader = Reader { rest: text, at };
    let (mut items, has_comma) = reader.items("", 0)?;
    if has_comma { Some(reader.node(Kind::List(items.into()))) } else { items.pop() }
}

struct Reader<'a> {
    rest: &'a str,
    at: &'a Place,
}

impl Reader<'_> {
    fn node(&self, kind: Kind) -> Node {
        Node { kind, at: self.at.clone() }
    }

    /// Passes over `mark` if it comes next. The empty mark is the end of the text, or a comment.
    fn take(&mut self, mark: &str) -> bool {
        self.rest = self.rest.trim_start();
        match mark {
            "" => self.rest.is_empty() || self.rest.starts_with('#'),
            _ => self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some(),
        }
    }

    /// The values up to `end`, and whether a comma was among them. In braces, keys alternate with values.
    fn items(&mut self, end: &str, depth: usize) -> Option<(Vec<Node>, bool)> {
        let (mut items, mut has_comma) = (Vec::new(), false);
        while !self.take(end) {
            items.push(self.value(depth + 1)?);
            if end == "}" {
                items.push(self.take(":").then(|| self.value(depth + 1))??);
            }
            if !self.take(",") {
                return self.take(end).then_some((items, has_comma));
            }
            has_comma = true;
        }
        Some((items, has_comma))
    }

    fn value(&mut self, depth: usize) -> Option<Node> {
        let kind = if depth > DEEPEST {
            return None;
        } else if self.take("[") {
            Kind::List(self.items("]", depth)?.0.into())
        } else if self.take("{") {
            Kind::Map(
                self.items("}", depth)?
                    .0
                    .chunks(2)
                    .map(|it| (it[0].clone(), it[1].clone()))
                    .collect(),
            )
        } else if self.take("(") {
            match self.items(")", depth)? {
                (mut items, false) if !items.is_empty() => return items.pop(),
                (items, _) => Kind::List(items.into()),
            }
        } else if let Some(quote) = self.rest.chars().next().filter(|c| matches!(c, '"' | '\'')) {
            let mut is_escaped = false;
            let is_end = |c| {
                !std::mem::replace(&mut is_escaped, false) && {
                    is_escaped = c == '\\';
                    c == quote
                }
            };
            let (text, rest) = self.rest[1..].split_once(is_end)?;
            self.rest = rest;
            Kind::Text { text: unescape(text).into(), quoted: true }
        } else {
            let end = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.+-".contains(c));
            let word;
            (word, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
            Kind::Fixed(scalar(word)?)
        };
        Some(self.node(kind))
    }
}

fn scalar(word: &str) -> Option<Value> {
    let (digits, sign) =
        (word.strip_prefix(['-', '+']).unwrap_or(word), if word.starts_with('-') { -1 } else { 1 });
    let plain = digits.replace('_', "").to_lowercase();
    let whole = |digits: &str, radix| {
        let number =
            i128::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['-', '+']))?
                * sign;
        Some(i64::try_from(number).map_or(number.into(), Value::from))
    };
    match (word, plain.split_at_checked(2)) {
        ("True" | "False", _) => Some((word == "True").into()),
        ("None", _) => Some(().into()),
        _ if !digits.starts_with(|c: char| c.is_ascii_digit() || c == '.')
            || digits.ends_with('_') =>
        {
            None
        }
        (_, Some(("0x", digits))) => whole(digits, 16),
        (_, Some(("0o", digits))) => whole(digits, 8),
        (_, Some(("0b", digits))) => whole(digits, 2),
        _ if plain.contains(['.', 'e']) => Some((plain.parse::<f64>().ok()? * sign as f64).into()),
        _ if plain.starts_with('0') && plain.contains(|c| c != '0') => None,
        _ => whole(&plain, 10),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_what_pythons_literal_eval_makes_of_it_or_else_text() {
        let at = Place::line_of(&crate::place::Source::inline("", ""), 1);
        let shown = |text| parse(text, &at).map(|node| node.name());
        for (text, value) in [
            ("80,443", "[80, 443]"),
            ("(1,)", "[1]"),
            ("(1)", "1"),
            ("-0x10", "-16"),
            ("1e3", "1000.0"),
            ("1_000 # many", "1000"),
            (r#"{'a': [None, "it\"s"], 2: True}"#, r#"{'a': [None, 'it"s'], 2: True}"#),
        ] {
            assert_eq!(shown(text).as_deref(), Some(value), "{text}");
        }
        for text in ["true", "0644", "1.2.3", "a,b", "[a]", "'a' b", "1:30", "", "{{ x }}", "1-2"] {
            assert_eq!(shown(text), None, "{text}");
        }
    }
}
