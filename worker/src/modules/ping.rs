//! The built-in that returns its `data` argument.

use std::collections::BTreeMap;

use hostq_shared::{text::quoted, wire::Json};

use crate::{Failure, steps::Ending, task::Task};

pub(crate) const NAME: &str = "ping";

pub(crate) fn run(task: &Task, args: &Json) -> Ending {
    Ending::returned(task, answer(args).map_err(Failure::permanent))
}

/// The result, or what is wrong with the arguments.
pub(crate) fn answer(args: &Json) -> Result<Json, String> {
    let fields: Option<BTreeMap<String, Json>> =
        args.parse().map_err(|_| "ping's arguments must be an object")?;
    let mut fields = fields.unwrap_or_default();
    let data = fields.remove("data");
    match fields.keys().next() {
        Some(unknown) => Err(format!("ping has no argument {}, only data", quoted(unknown))),
        None => data
            .map_or_else(|| Json::encode(&"pong"), |data| Json::encode(&data))
            .map_err(|error| format!("ping cannot return its data: {error}")),
    }
}
