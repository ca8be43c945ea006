//! Python's arithmetic and comparisons.

use std::cmp::Ordering;
use std::sync::Arc;

use minijinja::{Error, Value};

use super::objects::Range;
use super::{Py, as_count, as_float, as_int, as_text, format, hashable, int, is, members};
use super::{strings, time, tuple, type_name, view};
use crate::template::Scope;
use crate::template::borrowed::{Foreign, Question};
use crate::template::limits::{self, Level};
use crate::template::value::{Answer, defined, invalid, pairs, unsupported};

/// `left OPERATOR right`, for any operator but `and`, `or` and `~`.
pub(in crate::template) fn apply(
    scope: &Arc<Scope>,
    operator: &str,
    left: &Value,
    right: &Value,
) -> Answer {
    let ordered = |holds: fn(Ordering) -> bool| Ok(compare(left, right)?.is_some_and(holds).into());
    let own = match operator {
        "==" => equal(left, right).map(Value::from),
        "!=" => equal(left, right).map(|equal| (!equal).into()),
        "<" => ordered(Ordering::is_lt),
        "<=" => ordered(Ordering::is_le),
        ">" => ordered(Ordering::is_gt),
        ">=" => ordered(Ordering::is_ge),
        "in" => contains(right, left).map(Value::from),
        _ => arithmetic(operator, left, right),
    };
    scope.or_borrow(own, || Question::operator(operator, [left, right]))
}

pub(in crate::template) fn negate(scope: &Arc<Scope>, value: &Value) -> Answer {
    let own = match view(value)? {
        Py::Float(number) => Ok((-number).into()),
        _ => as_int(value).and_then(|number| whole(number.checked_neg())),
    };
    scope.or_borrow(own, || Question::operator("negate", [value]))
}

fn mismatch(operator: &str, left: &Value, right: &Value) -> Error {
    let (left, right) = (type_name(left), type_name(right));
    invalid(format!("{operator} cannot take {left} and {right}"))
}

fn whole(number: Option<i128>) -> Answer {
    number.map(int).ok_or_else(|| unsupported("a number of more than 127 bits"))
}

pub(in crate::template) fn arithmetic(operator: &str, left: &Value, right: &Value) -> Answer {
    use Py::{Bool, Float, Int, List, Text, Tuple};
    match (view(left)?, operator, view(right)?) {
        (Int(_) | Bool(_), _, Int(_) | Bool(_)) => {
            on_integers(operator, as_int(left)?, as_int(right)?)
        }
        (Int(_) | Bool(_) | Float(_), _, Int(_) | Bool(_) | Float(_)) => {
            on_floats(operator, as_float(left)?, as_float(right)?)
        }
        (Text(_), "+", Text(_)) if left.is_safe() || right.is_safe() => {
            let joined = strings::escaped(left)? + &strings::escaped(right)?;
            limits::allow_text(joined.len())?;
            Ok(Value::from_safe_string(joined))
        }
        (Text(_), _, _) if left.is_safe() => Err(unsupported("this use of escaped text")),
        (Text(head), "+", Text(tail)) => {
            limits::allow_text(head.len() + tail.len())?;
            Ok([head, tail].concat().into())
        }
        (Text(pattern), "%", _) => format::percent(pattern, right).map(Value::from),
        (List, "+", List) | (Tuple, "+", Tuple) => {
            let joined = [members(left)?, members(right)?].concat();
            limits::check_count(joined.len())?;
            Ok(if view(left)? == List { joined.into() } else { tuple(joined) })
        }
        (Int(_) | Bool(_), "*", Text(_) | List | Tuple) => arithmetic("*", right, left),
        (Text(text), "*", Int(_) | Bool(_)) => {
            limits::allow_text(text.len().saturating_mul(as_count(right)?))?;
            Ok(text.repeat(as_count(right)?).into())
        }
        (kind @ (List | Tuple), "*", Int(_) | Bool(_)) => {
            let items = members(left)?;
            let length = items.len().saturating_mul(as_count(right)?);
            limits::allow_items(length)?;
            let repeated = items.into_iter().cycle().take(length);
            Ok(if kind == List { repeated.collect() } else { tuple(repeated) })
        }
        _ => time::arithmetic(operator, left, right)
            .ok_or_else(|| mismatch(&format!("`{operator}`"), left, right)),
    }
}

fn on_integers(operator: &str, left: i128, right: i128) -> Answer {
    /// A float holds any whole number up to this one.
    const EXACT: u128 = 1 << 53;
    let rounds_down = |rest: i128| rest != 0 && (rest < 0) != (right < 0);
    match operator {
        "+" => whole(left.checked_add(right)),
        "-" => whole(left.checked_sub(right)),
        "*" => whole(left.checked_mul(right)),
        "/" | "//" | "%" if right == 0 => Err(invalid("division by zero")),
        "/" if left.unsigned_abs().max(right.unsigned_abs()) > EXACT => divide_large(left, right)
            .map(Value::from)
            .ok_or_else(|| unsupported("division by so large a number")),
        "//" => {
            whole(left.checked_rem(right).map(|rest| left / right - i128::from(rounds_down(rest))))
        }
        "%" => whole(
            left.checked_rem(right).map(|rest| if rounds_down(rest) { rest + right } else { rest }),
        ),
        "**" if right > 10_000 && left.unsigned_abs() > 1 => {
            Err(limits::refuse("the power is too large"))
        }
        "**" if right >= 0 => {
            whole(right.try_into().ok().and_then(|power| left.checked_pow(power)))
        }
        _ => on_floats(operator, left as f64, right as f64),
    }
}

/// The float nearest to the quotient, where a float cannot hold the numbers themselves.
fn divide_large(left: i128, right: i128) -> Option<f64> {
    let divisor = u128::from(u64::try_from(right.unsigned_abs()).ok()?);
    let shift = left.unsigned_abs().leading_zeros().min(127);
    let dividend = left.unsigned_abs() << shift;
    // The last bit says that there is a remainder, which breaks a tie in the rounding.
    let quotient = (dividend / divisor) | u128::from(!dividend.is_multiple_of(divisor));
    let size = quotient as f64 / 2_f64.powi(shift as i32);
    Some(if (left < 0) == (right < 0) { size } else { -size })
}

fn on_floats(operator: &str, left: f64, right: f64) -> Answer {
    // The remainder has the sign of the divisor.
    let rest = left % right;
    let wraps = rest != 0.0 && (rest < 0.0) != (right < 0.0);
    Ok(Value::from(match operator {
        "+" => left + right,
        "-" => left - right,
        "*" => left * right,
        "/" | "//" | "%" if right == 0.0 => return Err(invalid("division by zero")),
        "/" => left / right,
        "%" if rest == 0.0 => 0_f64.copysign(right),
        "%" => {
            if wraps {
                rest + right
            } else {
                rest
            }
        }
        "//" => match (left - rest) / right - f64::from(wraps) {
            0.0 => 0_f64.copysign(left / right),
            quotient => quotient.floor() + f64::from(quotient - quotient.floor() > 0.5),
        },
        _ => Some(left.powf(right))
            .filter(|power| power.is_finite())
            .ok_or_else(|| invalid("the power is not a finite number"))?,
    }))
}

pub(in crate::template) fn equal(left: &Value, right: &Value) -> Result<bool, Error> {
    let inner = |left: &Value, right: &Value| limits::deeper(Level::Value, || equal(left, right));
    match (view(left)?, view(right)?) {
        (Py::Text(left), Py::Text(right)) => Ok(left == right),
        (Py::List, Py::List) | (Py::Tuple, Py::Tuple) => {
            let mut same = left.len() == right.len();
            let mut both = left.try_iter()?.zip(right.try_iter()?);
            while same && let Some((left, right)) = both.next() {
                same = inner(&left, &right)?;
            }
            Ok(same)
        }
        (Py::Map, Py::Map) if left.len() == right.len() => {
            for (key, member) in pairs(left)? {
                match super::access::entry(right, &key) {
                    Some(other) if inner(&member, &other)? => {}
                    _ => return Ok(false),
                }
            }
            Ok(true)
        }
        _ if is::<Foreign>(left) || is::<Foreign>(right) => Err(unsupported("this comparison")),
        (Py::Other, Py::Other) if is::<Range>(left) && is::<Range>(right) => {
            Ok(members(left)? == members(right)?)
        }
        (Py::Other, Py::Other) => Ok(type_name(left) == type_name(right) && left == right),
        (Py::None, Py::None) => Ok(true),
        (left, right) => Ok(compare_numbers(left, right) == Some(Some(Ordering::Equal))),
    }
}

/// None unless both are numbers.
fn compare_numbers(left: Py, right: Py) -> Option<Option<Ordering>> {
    Some(match (left, right) {
        (Py::Bool(flag), _) => return compare_numbers(Py::Int(flag.into()), right),
        (_, Py::Bool(flag)) => return compare_numbers(left, Py::Int(flag.into())),
        (Py::Int(left), Py::Int(right)) => Some(left.cmp(&right)),
        (Py::Float(left), Py::Float(right)) => left.partial_cmp(&right),
        (Py::Int(left), Py::Float(right)) => {
            (left as f64).partial_cmp(&right).map(|order| order.then(left.cmp(&(right as i128))))
        }
        (Py::Float(_), Py::Int(_)) => compare_numbers(right, left)?.map(Ordering::reverse),
        _ => return None,
    })
}

/// None if either is NaN.
pub(in crate::template) fn compare(left: &Value, right: &Value) -> Result<Option<Ordering>, Error> {
    match (view(left)?, view(right)?) {
        (Py::Text(left), Py::Text(right)) => Ok(Some(left.cmp(right))),
        (Py::List, Py::List) | (Py::Tuple, Py::Tuple) => {
            for (left, right) in left.try_iter()?.zip(right.try_iter()?) {
                if !equal(&left, &right)? {
                    return limits::deeper(Level::Value, || compare(&left, &right));
                }
            }
            Ok(left.len().partial_cmp(&right.len()))
        }
        (one, other) => compare_numbers(one, other)
            .or_else(|| time::compare(left, right).map(Some))
            .ok_or_else(|| mismatch("a comparison", left, right)),
    }
}

pub(in crate::template) fn position(
    items: &[Value],
    wanted: &Value,
) -> Result<Option<usize>, Error> {
    for (index, item) in items.iter().enumerate() {
        if equal(item, wanted)? {
            limits::spend(index / 8)?;
            return Ok(Some(index));
        }
    }
    limits::spend(items.len() / 8).map(|()| None)
}

pub(in crate::template) fn contains(container: &Value, wanted: &Value) -> Result<bool, Error> {
    match view(container)? {
        Py::Text(text) => Ok(text.contains(as_text(defined(wanted)?)?)),
        Py::Map => Ok(super::access::entry(container, hashable(wanted)?).is_some()),
        Py::Other if is::<Foreign>(container) => Err(unsupported("this use of `in`")),
        _ => Ok(position(&members(container)?, wanted)?.is_some()),
    }
}

/// Sorts by the first of each pair, as Python's stable sort does.
pub(in crate::template) fn sort(
    keyed: Vec<(Value, Value)>,
    reverse: bool,
) -> Result<Vec<(Value, Value)>, Error> {
    // The standard sort may panic if the order is not total, so this is a plain merge sort.
    if keyed.len() < 2 {
        return Ok(keyed);
    }
    limits::spend(keyed.len())?;
    let mut head = keyed;
    let tail = head.split_off(head.len() / 2);
    let mut tail = sort(tail, reverse)?.into_iter().peekable();
    let goes_first = if reverse { Ordering::Greater } else { Ordering::Less };
    let mut merged = Vec::new();
    for entry in sort(head, reverse)? {
        while let Some((key, _)) = tail.peek()
            && compare(key, &entry.0)?.ok_or_else(|| unsupported("sorting NaN"))? == goes_first
        {
            merged.extend(tail.next());
        }
        merged.push(entry);
    }
    merged.extend(tail);
    Ok(merged)
}
