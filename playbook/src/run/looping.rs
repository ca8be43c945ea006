//! A task's loop. Hosts take each item together.

use std::sync::Arc;
use std::time::Duration;

use minijinja::Value;
use serde_json::{Value as Json, json};

use super::Run;
use super::attempt::{Seat, skip};
use super::frame::{PerHost, Turn, is_set, rendered};
use super::outcome::{Effect, Outcome};
use crate::action::{Action, Shape};
use crate::model::Loop;
use crate::node::Node;
use crate::template::value::{is_list, number, one_or_many, to_json};
use crate::template::{Scope, finals};
use crate::{Error, Mistake, Status};

/// One host's way through the loop.
struct Lap {
    host: String,
    items: Vec<Value>,
    all: Value,
    control: Control,
    results: Vec<Outcome>,
    is_over: bool,
}

#[derive(Default)]
struct Control {
    extended: bool,
    all_items: bool,
    flushes: bool,
    pause: Duration,
}

impl Run<'_> {
    /// Runs a task, with its loop if it has one, and gives each host's outcome.
    pub(super) async fn perform(
        &self,
        turn: Turn<'_>,
        hosts: &[String],
    ) -> Result<Vec<(String, Outcome)>, Error> {
        let Some(looping) = &turn.task.looping else {
            let seats: Vec<Seat> = hosts
                .iter()
                .map(|host| Seat { host: host.clone(), item: Arc::default() })
                .collect();
            return Ok(hosts.iter().cloned().zip(self.attempt(turn, &seats).await?).collect());
        };
        let mut laps = Vec::new();
        let mut outcomes = Vec::new();
        for host in hosts {
            let scope = self.scope(turn.frame, host, &turn.task.at);
            match begin(turn, looping, host, &scope) {
                Ok(lap) => laps.push(lap),
                Err(mut outcome) => {
                    outcome.secret = scope.origin.secret;
                    outcome.ignored = outcome.is("failed")
                        && turn.frame.flag("ignore_errors", &scope).unwrap_or(false);
                    outcomes.push((host.clone(), *outcome));
                }
            }
        }
        for index in 0.. {
            let mut running: Vec<&mut Lap> =
                laps.iter_mut().filter(|lap| !lap.is_over && index < lap.items.len()).collect();
            if running.is_empty() {
                break;
            }
            let frame = turn.frame.at(format_args!("item{index}"));
            self.round(Turn { frame: &frame, ..turn }, looping, index, &mut running).await?;
        }
        outcomes.extend(
            laps.into_iter().map(|lap| (lap.host, sum_up(lap.results, lap.control.flushes))),
        );
        Ok(outcomes)
    }

    async fn round(
        &self,
        turn: Turn<'_>,
        looping: &Loop,
        index: usize,
        laps: &mut [&mut Lap],
    ) -> Result<(), Error> {
        let pause = laps.iter().map(|lap| lap.control.pause).max().filter(|_| index > 0);
        self.journal.sleep_once(turn.frame.key("pause"), pause.unwrap_or_default()).await?;
        let named: Vec<_> = laps.iter().map(|lap| item_variables(looping, lap, index)).collect();
        let seat = |(lap, named): (&&mut Lap, &Vec<(&str, Value)>)| Seat {
            host: lap.host.clone(),
            item: finals(named.clone()).into(),
        };
        let seats: Vec<Seat> = laps.iter().zip(&named).map(seat).collect();
        let outcomes = self.attempt(turn, &seats).await?;
        let mut flushing = PerHost::new();
        for (((lap, seat), named), mut outcome) in
            laps.iter_mut().zip(&seats).zip(named).zip(outcomes)
        {
            named.iter().for_each(|(name, value)| outcome.set(name, to_json(value)));
            self.absorb(turn, &seat.host, &outcome);
            let scope = self.seat_scope(turn, seat);
            let breaks = looping
                .control
                .get("break_when")
                .map(Node::one_or_many)
                .filter(|_| !outcome.is_void);
            match breaks.map(|conditions| scope.first_false(conditions)) {
                Some(Ok(blocker)) => lap.is_over = blocker.is_none(),
                Some(Err(mistake)) => {
                    outcome.merge(json!({"failed": true, "msg": mistake.brief()}))
                }
                None => {}
            }
            let label = looping
                .control
                .get("label")
                .map(|label| scope.render(label).unwrap_or_else(|_| label.literal()));
            let label = to_json(label.as_ref().unwrap_or(&lap.items[index]));
            let label = if outcome.secret { Json::from(super::conclude::HIDDEN) } else { label };
            drop(scope);
            for effect in &mut outcome.effects {
                if let Effect::Include { index: position, item, label: shown, .. } = effect {
                    (*position, *item, *shown) = (index, seat.item.clone(), Some(label.clone()));
                }
            }
            let flushes = lap.control.flushes && turn.task.call.action != Action::IncludeTasks;
            if flushes {
                self.notify(turn, seat, &mut outcome);
            }
            self.report(turn, &seat.host, &outcome, Some(label));
            let stops = outcome.status() == Status::Unreachable
                || (flushes && outcome.status() == Status::Failed);
            if stops && !outcome.ignored {
                lap.is_over = true;
            } else if flushes {
                flushing.insert(seat.host.clone(), seat.item.clone());
            }
            lap.results.push(outcome);
        }
        let hosts: Vec<String> =
            seats.into_iter().map(|seat| seat.host).filter(|h| flushing.contains_key(h)).collect();
        if !hosts.is_empty() {
            let mut frame = turn.frame.at("handlers");
            frame.passed.push(flushing.into());
            let ran = self.has_notified(&frame, &hosts);
            self.flush_handlers(frame, &hosts).await?;
            for lap in laps.iter_mut() {
                lap.is_over |= self.active(turn.frame, std::slice::from_ref(&lap.host)).is_empty();
            }
            if ran && laps.iter().any(|lap| !lap.is_over && index + 1 < lap.items.len()) {
                self.console.show(&crate::Event::Task {
                    name: turn.name.into(),
                    handler: turn.frame.in_handler(),
                });
            }
        }
        Ok(())
    }
}

fn begin(turn: Turn, looping: &Loop, host: &str, scope: &Scope) -> Result<Lap, Box<Outcome>> {
    let fail = |mistake: Mistake| Box::new(Outcome::error(&mistake));
    let items = match &looping.lookup {
        Some(name) => scope.look_up(name, &looping.items).map(Value::from),
        None => scope.render(&looping.items),
    };
    let items = items.map_err(|unrendered| {
        // `when: list is defined` spares a loop over a list that is not.
        let skipped = skip(turn, scope).ok().flatten().filter(|_| unrendered.undefined);
        skipped.map_or_else(|| fail(unrendered.mistake), Box::new)
    })?;
    if !is_list(&items) {
        let mistake = looping
            .items
            .at
            .mistake(format!("`loop` needs a list, and this gives a {}", items.kind()));
        return Err(fail(
            mistake.fix("use `query` in place of `lookup`, or `dict2items` on a map"),
        ));
    }
    let flag = |name, default| {
        Ok(is_set(looping.control.get(name), name, scope).map_err(fail)?.unwrap_or(default))
    };
    let pause =
        rendered(looping.control.get("pause"), "pause", Shape::Number, scope).map_err(fail)?;
    let flags: [Result<bool, Box<Outcome>>; 3] =
        [flag("extended", false), flag("extended_allitems", true), flag("flush_handlers", false)];
    let [extended, all_items, flushes] = flags;
    let pause = Duration::from_secs_f64(pause.as_ref().and_then(number).unwrap_or(0.0));
    let control = Control { extended: extended?, all_items: all_items?, flushes: flushes?, pause };
    Ok(Lap {
        host: host.into(),
        items: one_or_many(&items),
        all: items,
        control,
        results: Vec::new(),
        is_over: false,
    })
}

fn item_variables<'a>(looping: &'a Loop, lap: &Lap, index: usize) -> Vec<(&'a str, Value)> {
    let mut named = vec![
        (looping.variable.as_str(), lap.items[index].clone()),
        ("ansible_loop_var", looping.variable.as_str().into()),
    ];
    if let Some(name) = &looping.index_variable {
        named.extend([(name.as_str(), index.into()), ("ansible_index_var", name.into())]);
    }
    if lap.control.extended {
        let length = lap.items.len();
        let details = [
            ("index", Some(Value::from(index + 1))),
            ("index0", Some(index.into())),
            ("first", Some((index == 0).into())),
            ("last", Some((index + 1 == length).into())),
            ("length", Some(length.into())),
            ("revindex", Some((length - index).into())),
            ("revindex0", Some((length - index - 1).into())),
            ("allitems", lap.control.all_items.then(|| lap.all.clone())),
            ("previtem", index.checked_sub(1).map(|before| lap.items[before].clone())),
            ("nextitem", lap.items.get(index + 1).cloned()),
        ];
        named.push((
            "ansible_loop",
            Value::from_pairs(details.into_iter().filter_map(|(k, v)| Some((k, v?)))),
        ));
    }
    named
}

fn sum_up(mut results: Vec<Outcome>, has_notified: bool) -> Outcome {
    let any = |name| results.iter().any(|result| result.is(name));
    let skipped = results.iter().all(|result| result.is("skipped"));
    let mut whole = Outcome::of(json!({"changed": any("changed"), "skipped": skipped}));
    whole.merge(match () {
        () if results.is_empty() => json!({"skipped_reason": "No items in the list"}),
        () if any("unreachable") => {
            json!({"unreachable": true, "msg": "One or more items were unreachable"})
        }
        () if any("failed") => json!({"failed": true, "msg": "One or more items failed"}),
        () if skipped => json!({"msg": "All items skipped"}),
        () => json!({"msg": "All items completed"}),
    });
    let mut bad =
        results.iter().filter(|result| result.is("failed") || result.is("unreachable")).peekable();
    whole.ignored = bad.peek().is_some() && bad.all(|result| result.ignored);
    whole.secret = results.iter().any(|result| result.secret);
    whole.has_notified = has_notified;
    whole.is_summary = !results.is_empty();
    whole.effects = results
        .iter_mut()
        .filter(|result| result.went_well())
        .flat_map(|r| std::mem::take(&mut r.effects))
        .collect();
    whole.set(
        "results",
        results.into_iter().map(|result| Json::Object(result.fields)).collect::<Json>(),
    );
    whole
}
