//! The values of parameters and columns.

use jiff::Timestamp;
use serde::de::{DeserializeOwned, Error, value::StrDeserializer};

use crate::error::Result;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Null,
    Integer(i64),
    Text(String),
}

/// A list of [`Value`]s, from anything that converts to one.
macro_rules! values {
    ($($value:expr),* $(,)?) => { vec![$($crate::database::Value::from($value)),*] };
}
pub(crate) use values;

macro_rules! from_integers {
    ($($type:ty),*) => {$(
        impl From<$type> for Value {
            fn from(number: $type) -> Self {
                Self::Integer(i128::from(number).try_into().unwrap_or(i64::MAX))
            }
        }
    )*};
}
from_integers!(bool, i32, u32, i64, u64);

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        (number as u64).into()
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Timestamp> for Value {
    fn from(time: Timestamp) -> Self {
        // Always three decimals, so that times sort as text.
        Self::Text(format!("{time:.3}"))
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// One row of an answer. Each method takes its next column.
#[derive(Debug, Default)]
pub(crate) struct Row(pub(crate) std::vec::IntoIter<Value>);

fn damaged<T>(expected: &str) -> Result<T> {
    Err(serde_json::Error::custom(format!("expected {expected}")).into())
}

impl Row {
    pub(crate) fn number<T: TryFrom<i64>>(&mut self) -> Result<T> {
        match self.0.next() {
            Some(Value::Integer(number)) => {
                number.try_into().or_else(|_| damaged("another number"))
            }
            _ => damaged("a number"),
        }
    }

    /// A time in milliseconds.
    pub(crate) fn time_or_null(&mut self) -> Result<Option<Timestamp>> {
        match self.0.next() {
            Some(Value::Integer(time)) => {
                Timestamp::from_millisecond(time).map(Some).or_else(|_| damaged("a time"))
            }
            Some(Value::Null) => Ok(None),
            _ => damaged("a time"),
        }
    }

    pub(crate) fn time(&mut self) -> Result<Timestamp> {
        self.time_or_null()?.map_or_else(|| damaged("a time"), Ok)
    }

    pub(crate) fn text_or_null(&mut self) -> Result<Option<String>> {
        match self.0.next() {
            Some(Value::Text(text)) => Ok(Some(text)),
            Some(Value::Null) => Ok(None),
            _ => damaged("text"),
        }
    }

    pub(crate) fn text(&mut self) -> Result<String> {
        self.text_or_null()?.map_or_else(|| damaged("text"), Ok)
    }

    /// A state, a name, a time or an ID.
    pub(crate) fn parsed_or_null<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let parse = |text: String| T::deserialize(StrDeserializer::<serde_json::Error>::new(&text));
        Ok(self.text_or_null()?.map(parse).transpose()?)
    }

    pub(crate) fn parsed<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.parsed_or_null()?.map_or_else(|| damaged("text"), Ok)
    }

    pub(crate) fn json_or_null<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        Ok(self.text_or_null()?.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub(crate) fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.json_or_null()?.map_or_else(|| damaged("JSON"), Ok)
    }
}
