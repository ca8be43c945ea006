//! Tests on types, numbers, results and collections.

use minijinja::{Error, Value};

use super::{Call, Entry};
use crate::template::borrowed::{Foreign, PluginKind};
use crate::template::python::objects::{Blank, Method, Range};
use crate::template::python::operators::{self, contains};
use crate::template::python::{
    self, Py, access, as_text, expected, hashable, is, strings, truth, view,
};
use crate::template::value::{
    Answer, boolean, defined, invalid, is_map, is_missing, items, unsupported,
};

pub(super) const TESTS: &[Entry] = &[
    ("defined", "", |input, _| is_defined(input).map(Value::from)),
    ("undefined", "", |input, _| Ok((!is_defined(input)?).into())),
    ("none", "", |input, _| Ok(input.is_none().into())),
    ("true", "", |input, _| Ok((view(input)? == Py::Bool(true)).into())),
    ("false", "", |input, _| Ok((view(input)? == Py::Bool(false)).into())),
    ("boolean", "", |input, _| has_type(input, &["bool"])),
    ("integer", "", |input, _| has_type(input, &["int"])),
    ("float", "", |input, _| has_type(input, &["float"])),
    ("number", "", |input, _| has_type(input, &["bool", "int", "float"])),
    ("string", "", |input, _| has_type(input, &["str", "Markup"])),
    ("mapping", "", |input, _| has_type(input, &["dict"])),
    ("sequence iterable", "", |input, _| {
        has_type(
            input,
            &["str", "Markup", "list", "tuple", "GroupTuple", "dict", "range", "Undefined"],
        )
    }),
    ("callable", "", |input, _| match view(input)? {
        Py::Other if !is::<Method>(input) && !is::<Range>(input) => {
            Err(unsupported("`callable` for this value"))
        }
        _ => Ok(is::<Method>(input).into()),
    }),
    ("lower", "", |input, _| Ok(strings::is_lower(&python::text(input)?).into())),
    ("upper", "", |input, _| Ok(strings::is_upper(&python::text(input)?).into())),
    ("odd", "", |input, _| leaves(input, &2.into(), 1)),
    ("even", "", |input, _| leaves(input, &2.into(), 0)),
    ("divisibleby", "num", |input, call| leaves(input, call.need("num")?, 0)),
    ("eq equalto ==", "other", |input, call| compared(input, "==", call)),
    ("ne !=", "other", |input, call| compared(input, "!=", call)),
    ("lt lessthan <", "other", |input, call| compared(input, "<", call)),
    ("le <=", "other", |input, call| compared(input, "<=", call)),
    ("gt greaterthan >", "other", |input, call| compared(input, ">", call)),
    ("ge >=", "other", |input, call| compared(input, ">=", call)),
    ("in", "seq", |input, call| contains(call.need("seq")?, input).map(Value::from)),
    ("contains", "value", |input, call| contains(input, call.need("value")?).map(Value::from)),
    ("sameas", "other", |input, call| {
        let other = call.need("other")?;
        Ok((python::type_name(input) == python::type_name(other)
            && minijinja::tests::is_sameas(input, other))
        .into())
    }),
    ("filter", "", |input, call| is_plugin(input, call, PluginKind::Filter)),
    ("test", "", |input, call| is_plugin(input, call, PluginKind::Test)),
    ("failed failure", "", |result, _| flag(result, "failed", false).map(Value::from)),
    ("succeeded success successful", "", |result, _| Ok((!flag(result, "failed", false)?).into())),
    ("skipped skip", "", |result, _| flag(result, "skipped", false).map(Value::from)),
    ("unreachable", "", |result, _| flag(result, "unreachable", false).map(Value::from)),
    ("reachable", "", |result, _| Ok((!flag(result, "unreachable", false)?).into())),
    ("timedout", "", |result, _| {
        Ok((flag(result, "timedout", false)?
            && flag(&result.get_attr("timedout")?, "period", false)?)
        .into())
    }),
    ("changed change", "", |result, _| {
        let passes = access::entry(result, &"results".into())
            .filter(|_| access::entry(result, &"changed".into()).is_none());
        let passes = passes
            .filter(|passes| view(passes).is_ok_and(|kind| kind == Py::List))
            .map(|passes| items(&passes));
        let mut passes = passes.transpose()?.into_iter().flatten().peekable();
        if !passes.peek().is_some_and(is_map) {
            return flag(result, "changed", false).map(Value::from);
        }
        passes
            .try_fold(false, |changed, pass| Ok(changed || flag(&pass, "changed", false)?))
            .map(Value::from)
    }),
    // The result of a task that was not async counts as started and finished.
    ("started", "", |result, _| flag(result, "started", true).map(Value::from)),
    ("finished", "", |result, _| flag(result, "finished", true).map(Value::from)),
    // Ansible would see only the decrypted value, and always say no.
    ("vault_encrypted", "", |input, call| match defined(input)? {
        _ if call.scope.origin.has_read_vault() => {
            Err(invalid("hostq cannot tell which of a task's values came from a vault"))
        }
        _ => Ok(false.into()),
    }),
    ("subset issubset", "b", |input, call| within(input, call.need("b")?)),
    ("superset issuperset", "b", |input, call| within(call.need("b")?, input)),
    ("any", "", |input, _| reaches(input, true).map(Value::from)),
    ("all", "", |input, _| Ok((!reaches(input, false)?).into())),
    ("truthy", "convert_bool", |input, call| Ok(truthy(input, call).into())),
    ("falsy", "convert_bool", |input, call| Ok((!truthy(input, call)).into())),
    ("nan isnan", "", |input, _| {
        Ok(matches!(view(input)?, Py::Float(number) if number.is_nan()).into())
    }),
];

fn is_defined(input: &Value) -> Result<bool, Error> {
    Ok(!is_missing(input) && !is::<Blank>(defined(input)?))
}

fn has_type(input: &Value, names: &[&str]) -> Answer {
    if is::<Foreign>(input) {
        return Err(unsupported("a test of this value's type"));
    }
    Ok(names.contains(&python::type_name(input)).into())
}

fn leaves(input: &Value, divisor: &Value, remainder: i32) -> Answer {
    operators::equal(&operators::arithmetic("%", input, divisor)?, &remainder.into())
        .map(Value::from)
}

fn compared(input: &Value, operator: &str, call: &Call) -> Answer {
    operators::apply(call.scope, operator, input, call.need("other")?)
}

fn is_plugin(input: &Value, call: &Call, kind: PluginKind) -> Answer {
    let name = as_text(input)?;
    let is_own = super::names(kind).any(|own| own == super::short_name(name));
    Ok((is_own || call.scope.origin.replay.inputs.ansible.has(kind, name)?).into())
}

fn flag(result: &Value, name: &str, if_absent: bool) -> Result<bool, Error> {
    if !is_map(result) {
        return Err(invalid(format!(
            "this test takes a registered result, not a {}",
            result.kind()
        )));
    }
    access::entry(result, &name.into()).map_or(Ok(if_absent), |flag| truth(&flag))
}

fn within(part: &Value, whole: &Value) -> Answer {
    let (part, whole) = (items(part)?, items(whole)?);
    if let Some(item) = part.iter().chain(&whole).find(|item| hashable(item).is_err()) {
        return Err(expected("an item that a set can hold", item));
    }
    let whole: std::collections::HashSet<_> = whole.into_iter().collect();
    Ok(part.iter().all(|item| whole.contains(item)).into())
}

/// Whether any item has this truth. The items after the first such are not looked at.
fn reaches(input: &Value, wanted: bool) -> Result<bool, Error> {
    python::members(input)?
        .iter()
        .try_fold(false, |found, item| Ok(found || truth(item)? == wanted))
}

fn truthy(input: &Value, call: &Call) -> bool {
    let is_word = input.as_str().is_some_and(|text| !text.contains('.'));
    boolean(input)
        .filter(|_| is_word && call.flag("convert_bool", false))
        .unwrap_or(input.is_true())
}
