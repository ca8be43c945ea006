//! YAML as it was written: every value knows its place, and no template has been rendered.

use std::sync::Arc;

use minijinja::Value;

use crate::Mistake;
use crate::place::Place;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub kind: Kind,
    pub at: Place,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// Null, a boolean, a number, or text marked `!unsafe`: never a template.
    Fixed(Value),
    Text {
        text: Arc<str>,
        quoted: bool,
    },
    List(Arc<[Node]>),
    Map(Arc<[(Node, Node)]>),
}

pub(crate) fn has_template(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|opener| text.contains(opener))
}

impl Node {
    pub fn new_text(text: &str, at: &Place) -> Self {
        Self { kind: Kind::Text { text: text.into(), quoted: false }, at: at.clone() }
    }

    pub fn fixed(value: impl Into<Value>, at: &Place) -> Self {
        Self { kind: Kind::Fixed(value.into()), at: at.clone() }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Text { text, .. } => Some(text),
            _ => None,
        }
    }

    /// The text, if it needs no rendering.
    pub fn plain_text(&self) -> Option<&str> {
        self.text().filter(|text| !has_template(text))
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Fixed(value) if value.is_none())
    }

    pub fn is_templated(&self) -> bool {
        self.texts().iter().any(|(text, _)| has_template(text))
    }

    /// Every piece of text at or under this node, keys apart.
    pub fn texts(&self) -> Vec<(&str, &Place)> {
        match &self.kind {
            Kind::Fixed(_) => Vec::new(),
            Kind::Text { text, .. } => vec![(text, &self.at)],
            Kind::List(items) => items.iter().flat_map(Self::texts).collect(),
            Kind::Map(entries) => entries.iter().flat_map(|(_, value)| value.texts()).collect(),
        }
    }

    /// The value with its templates left as text.
    pub fn literal(&self) -> Value {
        match &self.kind {
            Kind::Fixed(value) => value.clone(),
            Kind::Text { text, .. } => Value::from(text.clone()),
            Kind::List(items) => items.iter().map(Self::literal).collect(),
            Kind::Map(entries) => {
                Value::from_pairs(entries.iter().map(|(k, v)| (k.literal(), v.literal())))
            }
        }
    }

    /// A key or a name, as text whatever its YAML type.
    pub fn name(&self) -> String {
        self.literal().to_string()
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Kind::Map(entries) = &self.kind else { return None };
        entries.iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    /// A list's items; a single value stands for a list of one, and null for none.
    pub fn one_or_many(&self) -> &[Node] {
        match &self.kind {
            Kind::List(items) => items,
            _ if self.is_null() => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn list(&self, what: &str) -> Result<&[Node], Mistake> {
        match &self.kind {
            Kind::List(items) => Ok(items),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.expected(what, "a list").fix("start each entry with `- `")),
        }
    }

    pub fn map(&self, what: &str) -> Result<&[(Node, Node)], Mistake> {
        match &self.kind {
            Kind::Map(entries) => Ok(entries),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self
                .expected(what, "a map")
                .fix("write `key: value` lines, with a space after each colon")),
        }
    }

    pub fn expected(&self, what: &str, shape: &str) -> Mistake {
        let found = match &self.kind {
            Kind::Fixed(value) if value.is_none() => "empty".into(),
            Kind::Fixed(value) => format!("`{value}`"),
            Kind::Text { .. } => "text".into(),
            Kind::List(_) => "a list".into(),
            Kind::Map(_) => "a map".into(),
        };
        self.at.mistake(format!("{what} must be {shape}, but this is {found}"))
    }
}
