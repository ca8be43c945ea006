//! Small helpers over rusqlite.

use jiff::Timestamp;
use rusqlite::{Connection, Params, Row};
use serde::de::{DeserializeOwned, value::StrDeserializer};

use crate::error::Result;

/// Says whether any row changed.
pub(super) fn execute(db: &Connection, sql: &str, params: impl Params) -> Result<bool> {
    Ok(db.prepare_cached(sql)?.execute(params)? > 0)
}

/// Every row, as a tuple.
pub(super) fn all<T>(db: &Connection, sql: &str, params: impl Params) -> Result<Vec<T>>
where
    T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
{
    let mut select = db.prepare_cached(sql)?;
    Ok(select.query_map(params, |row| T::try_from(row))?.collect::<rusqlite::Result<_>>()?)
}

/// Reads a state, a name or an ID from a column's text.
pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    Ok(T::deserialize(StrDeserializer::<serde_json::Error>::new(text))?)
}

/// Always three decimals, so that times sort as text.
pub(super) fn time_text(time: Timestamp) -> String {
    format!("{time:.3}")
}
