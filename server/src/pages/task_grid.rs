//! A job's tasks at a glance: by state, or by a rollout's waves.

use std::collections::BTreeMap;

use hostq_producer::{JobId, State};
use hostq_store::{BriefTask, JobDetail};
use maud::{Markup, html};

use super::parts::{Tone, badge, counts, in_words, number, short, tally, urgency};
use crate::{app::App, problem::Result};

const MOST_TASKS: usize = 2000;
/// A larger group is shown as squares, unless its tasks have failed.
const MOST_NAMED: usize = 48;
const MOST_NAMED_FAILURES: usize = 200;
const MOST_WAVES: usize = 50;

pub(super) async fn show(app: &App, job: &JobDetail, waves: &[u32]) -> Result<Markup> {
    let id = job.summary.job;
    let tasks = app.stores.read(move |reader| reader.brief_tasks(id, MOST_TASKS)).await?;
    let mut by_state = BTreeMap::<_, Vec<&BriefTask>>::new();
    job.summary.counts.keys().for_each(|state| _ = by_state.entry(urgency(*state)).or_default());
    tasks.iter().for_each(|task| by_state.entry(urgency(task.state)).or_default().push(task));
    let waves = in_waves(&tasks[..tasks.len().min(MOST_TASKS)], waves);
    Ok(html! {
        section #grid {
            div.title { h2 { @if job.summary.pool.is_some() { "Tasks" } @else { "Hosts" } } a href={ "tasks?job=" (id) } { "As a list" } }
            div.grid {
                @for ((_, state), shown) in by_state {
                    @let total = job.summary.counts.get(&state).copied().unwrap_or(shown.len());
                    div data-key=(state) {
                        a href={ "tasks?job=" (id) "&state=" (state) } {
                            (badge(Tone::of(state), format!("{} {}", number(total as u64), in_words(state))))
                        }
                        (cells(id, &shown, total.saturating_sub(shown.len())))
                    }
                }
            }
        }
        @if !waves.is_empty() {
            section #waves {
                h2 { "Waves" }
                div.grid {
                    @for (number, wave) in (1..).zip(&waves).take(MOST_WAVES) {
                        div {
                            strong { "Wave " (number) }
                            div {
                                (counts(&tally(wave.iter().map(|task| task.state))))
                                @if wave.len() <= MOST_NAMED { (cells(id, wave, 0)) }
                            }
                        }
                    }
                }
                @if waves.len() > MOST_WAVES { p.hint { "These are the first " (MOST_WAVES) " waves." } }
            }
        }
    })
}

fn cells(job: JobId, tasks: &[&BriefTask], more: usize) -> Markup {
    let are_failures = tasks.iter().all(|task| Tone::of(task.state) == Tone::Bad);
    let are_named = tasks.len() <= if are_failures { MOST_NAMED_FAILURES } else { MOST_NAMED };
    html! {
        div.cells.squares[!are_named] {
            @for task in tasks {
                @let (class, name) = (Tone::of(task.state).class(), name_of(task));
                @let about = format!("{name}: {}", in_words(task.state));
                @if are_named {
                    a class=(class) href={ "jobs/" (job) "/" (task.task) } title=(about) { bdi { (name) } }
                } @else {
                    // The keyboard reaches these through the list, which spares it a thousand stops.
                    a class=(class) href={ "jobs/" (job) "/" (task.task) } title=(about) tabindex="-1" {}
                }
            }
            @if more > 0 { span { "and " (number(more as u64)) " more" } }
        }
    }
}

fn name_of(task: &BriefTask) -> String {
    let host = task.host.as_ref().map_or(format!("#{}", task.task), ToString::to_string);
    task.item.as_ref().map_or(host.clone(), |item| format!("{host} [{}]", short(item, 24)))
}

/// A task that was passed over takes no place in its wave, unless the rollout stopped before it.
fn in_waves<'a>(tasks: &'a [BriefTask], sizes: &[u32]) -> Vec<Vec<&'a BriefTask>> {
    let Some(last_size) = sizes.last() else { return Vec::new() };
    let reached = tasks.iter().rposition(|task| !task.was_passed_over && task.state != State::Held);
    let (mut waves, mut room) = (Vec::<Vec<_>>::new(), 0);
    for (index, task) in tasks.iter().enumerate() {
        if room == 0 {
            room = *sizes.get(waves.len()).unwrap_or(last_size).max(&1);
            waves.push(Vec::new());
        }
        waves.last_mut().into_iter().for_each(|wave| wave.push(task));
        room -= u32::from(!task.was_passed_over || Some(index) > reached);
    }
    waves
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offline_canary_leaves_its_place_to_the_next_and_a_stop_keeps_the_planned_waves() {
        use State::{Failed, Skipped, Succeeded};
        let task = |(task, state)| BriefTask {
            task,
            host: None,
            item: None,
            state,
            was_passed_over: state == Skipped,
        };
        let states = [Skipped, Succeeded, Failed, Succeeded, Skipped, Skipped, Skipped];
        let tasks: Vec<_> = (0..).zip(states).map(task).collect();
        assert_eq!(Vec::from_iter(in_waves(&tasks, &[1, 2]).iter().map(Vec::len)), [2, 2, 2, 1]);
    }
}
