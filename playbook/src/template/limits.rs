//! The budget of one evaluation, so that no template can hang a play or exhaust its memory.

use std::cell::{Cell, RefCell};

use minijinja::{Error, ErrorKind};

use crate::source::LARGEST_INPUT;

pub(super) const MOST_ITEMS: usize = 1_000_000;
/// One unit is a step, a list's item, or 32 bytes of text.
const MOST_WORK: usize = 50_000_000;
const DEEPEST: usize = 2_500;

/// What is being entered. Its number is how much of the allowed depth and work one level takes.
#[derive(Clone, Copy)]
pub(super) enum Level {
    Code = 1,
    Value = 10,
    Template = 50,
}

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static WORK: Cell<usize> = const { Cell::new(0) };
    /// Once a limit is passed, everything fails, or each other branch of a loop would go as far.
    static STOPPED: Cell<Option<&'static str>> = const { Cell::new(None) };
    static REFUSAL: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub(super) fn reset() {
    WORK.set(0);
    STOPPED.set(None);
    REFUSAL.set(None);
}

/// The error for what hostq cannot do, though Ansible might: passing a limit, or a missing plugin.
/// It fails the evaluation even if the template drops it, as `{% set _ = ... %}` does.
pub(super) fn refuse(problem: impl ToString) -> Error {
    REFUSAL.with_borrow_mut(|first| {
        first.get_or_insert_with(|| problem.to_string());
    });
    Error::new(ErrorKind::OutOfFuel, problem.to_string())
}

/// The first refusal since [`reset`].
pub(super) fn take_refusal() -> Option<Error> {
    REFUSAL.take().map(|problem| Error::new(ErrorKind::OutOfFuel, problem))
}

pub(super) fn spend(work: usize) -> Result<(), Error> {
    WORK.set(WORK.get().saturating_add(work));
    if WORK.get() > MOST_WORK && STOPPED.get().is_none() {
        STOPPED.set(Some("the template does too much work"));
    }
    STOPPED.get().map_or(Ok(()), |why| Err(refuse(why)))
}

/// Call it while a text grows.
pub(super) fn check_length(length: usize) -> Result<(), Error> {
    if length as u64 > LARGEST_INPUT {
        return Err(refuse("the result is too large: more than 16 MiB"));
    }
    Ok(())
}

/// Call it before making a text of this many bytes.
pub(super) fn allow_text(length: usize) -> Result<(), Error> {
    check_length(length)?;
    spend(length / 32)
}

/// Call it while a list grows.
pub(super) fn check_count(count: usize) -> Result<(), Error> {
    if count > MOST_ITEMS {
        return Err(refuse(format!("the list is too large: more than {MOST_ITEMS} items")));
    }
    Ok(())
}

/// Call it before making a list of this many items.
pub(super) fn allow_items(count: usize) -> Result<(), Error> {
    check_count(count)?;
    spend(count)
}

/// Runs one level of a recursion, on a new stack if this one is nearly full.
pub(super) fn deeper<T>(level: Level, run: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let outer = DEPTH.get();
    if outer > DEEPEST && STOPPED.get().is_none() {
        STOPPED
            .set(Some("variables or templates refer to each other in a loop, or nest too deeply"));
    }
    spend(level as usize)?;
    DEPTH.set(outer + level as usize);
    let outcome = stacker::maybe_grow(512 << 10, 4 << 20, run);
    DEPTH.set(outer);
    outcome
}
