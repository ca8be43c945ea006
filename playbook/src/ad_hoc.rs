//! Ansible's `command`, `shell` and `raw`, outside a play.

use hostq_producer::Job;

use crate::action::Action;
use crate::node::Node;
use crate::payload::{Args, Payload};
use crate::place::{Place, Source};
use crate::template::value::from_json;
use crate::{Mistake, load};

/// The job for `hostq run TARGET -m MODULE -a ARGS`, where the module is `command`, `shell` or
/// `raw`; none for any other.
pub fn ad_hoc(target: &str, module: &str, args: &str) -> Result<Option<Job>, Mistake> {
    let Some(action @ (Action::Command | Action::Shell | Action::Raw)) = Action::built_in(module)
    else {
        return Ok(None);
    };
    let at = Place::line_of(&Source::inline("-a", args), 1);
    let node = match serde_json::from_str(args) {
        Ok(serde_json::Value::Object(fields)) => {
            let entries = fields
                .iter()
                .map(|(key, value)| (Node::new_text(key, &at), Node::fixed(from_json(value), &at)));
            Node { kind: crate::node::Kind::Map(entries.collect()), at: at.clone() }
        }
        _ => Node::new_text(args, &at),
    };
    let call = load::call::with_arguments(module, None, &node, true, &Default::default())
        .map_err(|mistake| mistake.at(&at))?;
    let args = Args(call.args.iter().map(|(name, node)| (name.clone(), node.literal())).collect());
    Ok(Some(Payload::of_command(&action, &args)?.0.job(target)))
}
