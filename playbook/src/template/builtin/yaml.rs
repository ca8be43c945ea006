//! YAML, written by the same emitter as under Ansible: libyaml's.

use std::sync::LazyLock;

use fancy_regex::Regex;
use libyaml_safer::{Emitter, Encoding, Event, MappingStyle, ScalarStyle, SequenceStyle};
use minijinja::{Error, Value};

use super::{Call, Entry};
use crate::place::Source;
use crate::source::Inputs;
use crate::template::limits::{self, Level};
use crate::template::python::operators::sort;
use crate::template::python::{Py, as_int, expected, float_text, view};
use crate::template::value::{Answer, invalid, is_list, is_map, items, pairs, unsupported};
use crate::yaml;

pub(super) const FILTERS: &[Entry] = &[
    (
        "to_yaml",
        "* indent sort_keys width default_flow_style explicit_start explicit_end",
        |input, call| dump(input, call, 2, None),
    ),
    (
        "to_nice_yaml",
        "indent * sort_keys width default_flow_style explicit_start explicit_end",
        |input, call| dump(input, call, 4, Some(false)),
    ),
    ("from_yaml", "", |input, _| {
        let Py::Text(text) = view(input)? else { return Ok(input.clone()) };
        let node = yaml::parse(&Source::inline("from_yaml", text), &Inputs::default());
        node.map(|node| node.literal()).map_err(|mistake| invalid(mistake.brief()))
    }),
];

/// Text that YAML 1.1 reads as another type unless it has quotes.
static OTHER_TYPES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let forms = [
        "|~|null|Null|NULL|<<|=|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
        "[-+]?(0b[01_]+|0[0-7_]*|[1-9][0-9_]*(:[0-5]?[0-9])*|0x[0-9a-fA-F_]+)",
        r"([-+]?[0-9][0-9_]*\.|\.[0-9])[0-9_]*([eE][-+][0-9]+)?",
        r"[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+\.[0-9_]*|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
        "[0-9]{4}-[0-9]{2}-[0-9]{2}",
        r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt]|[ \t]+)[0-9]{1,2}:[0-9]{2}:[0-9]{2}(\.[0-9]*)?([ \t]*(Z|[-+][0-9]{1,2}(:[0-9]{2})?))?",
    ];
    Regex::new(&format!("^({})$", forms.join("|"))).ok()
});

fn dump(input: &Value, call: &Call, indent: i128, flow: Option<bool>) -> Answer {
    let setting = |name, default| {
        i32::try_from(call.some(name).map_or(Ok(default), as_int)?)
            .map_err(|_| unsupported(format!("this `{name}`")))
    };
    let mut events = Events {
        list: vec![
            Event::stream_start(Encoding::Utf8),
            Event::document_start(None, &[], !call.flag("explicit_start", false)),
        ],
        sorted: call.flag("sort_keys", true),
        flow: call
            .get("default_flow_style")
            .map_or(flow, |given| (!given.is_none()).then(|| given.is_true())),
        length: 0,
    };
    events.add(input, 0)?;
    events
        .list
        .extend([Event::document_end(!call.flag("explicit_end", false)), Event::stream_end()]);
    let mut written = Vec::new();
    let mut emitter = Emitter::new();
    emitter.set_output(&mut written);
    emitter.set_unicode(true);
    emitter.set_indent(setting("indent", indent)?);
    emitter.set_width(setting("width", 80)?);
    events.list.into_iter().try_for_each(|event| emitter.emit(event)).map_err(invalid)?;
    drop(emitter);
    String::from_utf8(written).map(Value::from).map_err(invalid)
}

struct Events {
    list: Vec<Event>,
    sorted: bool,
    /// Whether lists and maps are written in brackets. With None, only those that hold no others are.
    flow: Option<bool>,
    /// About how many bytes will be written.
    length: usize,
}

impl Events {
    fn add(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let members = match view(value)? {
            Py::List | Py::Tuple => items(value)?,
            Py::Map => {
                // Keys that cannot be compared keep their order.
                let sorted = self.sorted.then(|| sort(pairs(value)?, false)).and_then(Result::ok);
                sorted
                    .map_or_else(|| pairs(value), Ok)?
                    .into_iter()
                    .flat_map(<[Value; 2]>::from)
                    .collect()
            }
            _ => return self.scalar(value, depth),
        };
        let flow = self
            .flow
            .unwrap_or_else(|| !members.iter().any(|member| is_list(member) || is_map(member)));
        self.list.push(match is_map(value) {
            true => Event::mapping_start(
                None,
                None,
                true,
                if flow { MappingStyle::Flow } else { MappingStyle::Block },
            ),
            false => Event::sequence_start(
                None,
                None,
                true,
                if flow { SequenceStyle::Flow } else { SequenceStyle::Block },
            ),
        });
        limits::check_count(self.list.len())?;
        members
            .iter()
            .try_for_each(|member| limits::deeper(Level::Value, || self.add(member, depth + 1)))?;
        self.list.push(if is_map(value) { Event::mapping_end() } else { Event::sequence_end() });
        Ok(())
    }

    fn scalar(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let text = match view(value)? {
            Py::None => "null".into(),
            Py::Bool(flag) => flag.to_string(),
            Py::Int(number) => number.to_string(),
            Py::Float(number) if !number.is_finite() => {
                float_text(number).replace("inf", ".inf").replace("nan", ".nan")
            }
            Py::Float(number) if float_text(number).contains('.') => float_text(number),
            Py::Float(number) => float_text(number).replace('e', ".0e"),
            Py::Text(text) if !value.is_safe() => text.into(),
            _ => return Err(expected("a value that YAML can hold", value)),
        };
        let needs_quotes = value.as_str().is_some()
            && OTHER_TYPES
                .as_ref()
                .is_none_or(|forms| forms.is_match(text.as_str()).unwrap_or(true));
        self.list.push(Event::scalar(None, None, &text, !needs_quotes, true, ScalarStyle::Plain));
        self.length += text.len() + 2 * depth;
        limits::check_length(self.length)
    }
}
