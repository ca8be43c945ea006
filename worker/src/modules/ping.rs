//! The built-in that returns its `data` argument.

use hostq_shared::text::quoted;
use serde_json::Value;

pub(crate) const NAME: &str = "ping";

/// The result, or what is wrong with the arguments.
pub(crate) fn answer(args: &Value) -> Result<Value, String> {
    let data = match args {
        Value::Null => None,
        Value::Object(fields) => match fields.keys().find(|name| *name != "data") {
            Some(unknown) => {
                return Err(format!("ping has no argument {}, only data", quoted(unknown)));
            }
            None => fields.get("data"),
        },
        _ => return Err("ping's arguments must be an object".into()),
    };
    Ok(data.cloned().unwrap_or_else(|| "pong".into()))
}
