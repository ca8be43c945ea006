//! Which hosts take which step: lists, blocks, includes and `meta`.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};

use super::Run;
use super::frame::{Frame, PerHost, is_set};
use super::outcome::{Effect, Outcome};
use crate::action::Action;
use crate::load::Loader;
use crate::model::{Block, Keywords, Step, Steps, Task};
use crate::template::Vars;
use crate::{Error, Event, Mistake};

const DEEPEST_INCLUDES: usize = 100;

impl Run<'_> {
    pub(super) fn active(&self, frame: &Frame, hosts: &[String]) -> Vec<String> {
        let (halted, ended) = (frame.batch.halted.borrow(), frame.batch.ended.borrow());
        hosts
            .iter()
            .filter(|host| !halted.contains(*host) && !ended.contains(*host))
            .cloned()
            .collect()
    }

    pub(super) fn steps<'s>(
        &'s self,
        steps: &'s [Step],
        frame: &'s Frame<'s>,
        hosts: &'s [String],
    ) -> LocalBoxFuture<'s, Result<(), Error>> {
        async move {
            for (index, step) in steps.iter().enumerate() {
                let hosts = self.active(frame, hosts);
                match step {
                    _ if hosts.is_empty() => break,
                    Step::Task(task) => self.task(task, &frame.at(index), &hosts).await?,
                    Step::Block(block) => self.block(block, frame.at(index), &hosts).await?,
                }
            }
            Ok(())
        }
        .boxed_local()
    }

    async fn block(&self, block: &Block, frame: Frame<'_>, hosts: &[String]) -> Result<(), Error> {
        let frame = frame.under(&block.keywords);
        let body =
            Frame { rescuable: frame.rescuable || !block.rescue.is_empty(), ..frame.at("block") };
        self.steps(&block.body, &body, hosts).await?;
        if !block.rescue.is_empty() {
            let caught = hosts.iter().filter(|host| frame.batch.caught.borrow_mut().remove(*host));
            let rescued: Vec<String> = caught.cloned().collect();
            frame.batch.halted.borrow_mut().retain(|host| !rescued.contains(host));
            self.steps(&block.rescue, &frame.at("rescue"), &rescued).await?;
        }
        self.despite_failures(&frame, hosts, self.steps(&block.always, &frame.at("always"), hosts))
            .await
    }

    /// Lets the failed among `hosts` take part in `work`.
    pub(super) async fn despite_failures(
        &self,
        frame: &Frame<'_>,
        hosts: &[String],
        work: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let (halted, caught) = (&frame.batch.halted, &frame.batch.caught);
        let reachable = hosts.iter().filter(|host| !self.unreachable.borrow().contains(*host));
        let excused: Vec<String> =
            reachable.filter_map(|host| halted.borrow_mut().take(host)).collect();
        // A `rescue` inside the work is not the one that these hosts are on their way to.
        let bound: Vec<String> =
            excused.iter().filter_map(|host| caught.borrow_mut().take(host)).collect();
        work.await?;
        halted.borrow_mut().extend(excused);
        caught
            .borrow_mut()
            .extend(bound.into_iter().filter(|host| !self.unreachable.borrow().contains(host)));
        Ok(())
    }

    pub(super) fn task<'s>(
        &'s self,
        task: &'s Task,
        frame: &'s Frame<'s>,
        hosts: &'s [String],
    ) -> LocalBoxFuture<'s, Result<(), Error>> {
        async move {
            let (inner, hosts) = (frame.clone().under(&task.keywords), self.active(frame, hosts));
            let Some(first) = hosts.first().filter(|_| inner.is_selected(&self.playbook.options))
            else {
                return Ok(());
            };
            if task.call.action == Action::Meta {
                return self.meta(task, &inner, &hosts).await;
            }
            let scope = self.scope(&inner, first, &task.at);
            let name = self.title(task, &scope);
            self.console.show(&Event::Task { name: name.clone(), handler: frame.in_handler });
            // A keyword that cannot be rendered fails the task, when each host's plan is made.
            let is_once = matches!(task.call.action, Action::Pause | Action::AddHost)
                || inner.flag("run_once", &scope).unwrap_or(false);
            let throttle = inner.number("throttle", &scope).ok().flatten().unwrap_or(0.0) as usize;
            drop(scope);
            let doers = if is_once { &hosts[..1] } else { &hosts };
            let turn = Turn { task, frame: &inner, name: &name };
            let outcomes = if (1..doers.len()).contains(&throttle) {
                let alone = async |host: &String| {
                    let frame = inner.at(host);
                    self.perform(Turn { frame: &frame, ..turn }, std::slice::from_ref(host)).await
                };
                let lanes = stream::iter(doers).map(alone).buffer_unordered(throttle);
                let mut outcomes: Vec<_> = lanes.try_concat().await?;
                outcomes.sort_by_cached_key(|(host, _)| doers.iter().position(|doer| doer == host));
                outcomes
            } else {
                self.perform(turn, doers).await?
            };
            let includes = self.conclude(turn, outcomes, &hosts, is_once);
            self.include(task, frame, includes).await
        }
        .boxed_local()
    }

    /// Runs the included files an item at a time, each for all the hosts that chose it.
    async fn include(
        &self,
        task: &Task,
        frame: &Frame<'_>,
        chosen: Vec<(String, Outcome)>,
    ) -> Result<(), Error> {
        let mut groups: BTreeMap<(usize, PathBuf), (Vec<String>, PerHost, _)> = BTreeMap::new();
        for (host, outcome) in chosen {
            for effect in outcome.effects {
                let Effect::Include { file, index, item, label } = effect else { continue };
                let (hosts, passed, _) =
                    groups.entry((index, file)).or_insert((vec![], PerHost::new(), label));
                let mut vars = Vars::clone(&task.keywords.vars);
                vars.extend(Vars::clone(&item));
                passed.insert(host.clone(), vars.into());
                hosts.push(host.clone());
            }
        }
        for (number, ((_, file), (hosts, passed, item))) in groups.into_iter().enumerate() {
            let hosts = self.active(frame, &hosts);
            let Some(first) = hosts.first() else { continue };
            let secrecy = task.keywords.settings.iter().filter(|(name, _)| **name == "no_log");
            let secrecy = Keywords {
                settings: secrecy.map(|(k, v)| (*k, v.clone())).collect(),
                ..Keywords::default()
            };
            let mut inner =
                frame.at(format_args!("include{number}")).under(&secrecy.into()).under(&task.apply);
            inner.passed.push(passed.into());
            let flush =
                task.looping.as_ref().and_then(|looping| looping.control.get("flush_handlers"));
            let flushes = is_set(flush, "flush_handlers", &self.scope(&inner, first, &task.at));
            match flushes.and_then(|flushes| Ok((flushes, self.read_tasks(&file, &inner)?))) {
                Ok((flushes, steps)) => {
                    self.console.show(&Event::Include {
                        file: file.display().to_string(),
                        hosts: hosts.clone(),
                        item,
                    });
                    self.steps(&steps, &inner, &hosts).await?;
                    if flushes == Some(true) {
                        self.flush_handlers(inner.at("handlers"), &hosts).await?;
                    }
                }
                Err(mistake) => {
                    let mistake = mistake.at(&task.at);
                    hosts.iter().for_each(|host| {
                        self.fail_outside_tasks(frame, host, &task.title(), &mistake)
                    });
                }
            }
        }
        Ok(())
    }

    fn read_tasks(&self, file: &Path, frame: &Frame) -> Result<Steps, Mistake> {
        if frame.passed.len() > DEEPEST_INCLUDES {
            let mistake =
                Mistake::new(format!("includes are nested more than {DEEPEST_INCLUDES} deep"));
            return Err(mistake.fix("end the cycle with `when`, or repeat with `until`"));
        }
        if let Some(steps) = self.task_files.borrow().get(file) {
            return Ok(steps.clone());
        }
        let (playbook, play) = (self.playbook, frame.batch.play);
        let loader = Loader::new(
            &playbook.tape,
            playbook.extra.clone(),
            play.folder.clone(),
            frame.levels.clone(),
        );
        let steps = loader.included_file(file).map_err(|mut mistakes| mistakes.swap_remove(0))?;
        playbook.take_warnings().into_iter().for_each(|warning| self.warn(warning));
        self.task_files.borrow_mut().insert(file.into(), steps.clone());
        Ok(steps)
    }

    async fn meta(&self, task: &Task, frame: &Frame<'_>, hosts: &[String]) -> Result<(), Error> {
        let mut chosen = Vec::new();
        let mut verb = String::new();
        for host in hosts {
            let scope = self.scope(frame, host, &task.at);
            let wanted = scope.first_false(frame.conditions()).and_then(|blocker| match blocker {
                Some(_) => Ok(None),
                None => Ok(super::plan::arguments(task, frame, &scope)?.text("free_form")),
            });
            match wanted {
                Ok(None) => {}
                Ok(Some(wanted)) => {
                    verb = wanted;
                    chosen.push(host.clone());
                }
                Err(mistake) => self.fail_outside_tasks(frame, host, &task.title(), &mistake),
            }
        }
        let batch = frame.batch;
        // As in Ansible, the first host decides what concerns them all.
        let for_all = chosen.first() == hosts.first();
        match verb.as_str() {
            "flush_handlers" if !frame.in_handler => {
                self.flush_handlers(frame.at("handlers"), &chosen).await?
            }
            "end_host" => batch.ended.borrow_mut().extend(chosen),
            "end_batch" if for_all => batch.ended.borrow_mut().extend(batch.hosts.iter().cloned()),
            "end_play" if for_all => {
                batch.ended.borrow_mut().extend(batch.play_hosts.iter().cloned())
            }
            "clear_facts" => chosen.iter().for_each(|host| {
                self.change_host(host, |own| own.facts = Arc::default());
                self.learn_facts(host, &Default::default());
            }),
            "clear_host_errors" if for_all => {
                let forgiven: HashSet<&String> = batch.play_hosts.iter().collect();
                self.failed.borrow_mut().retain(|host| !forgiven.contains(host));
                self.unreachable.borrow_mut().retain(|host| !forgiven.contains(host));
            }
            // Every task starts afresh, so `reset_connection` is always true already.
            _ => {}
        }
        self.count_hosts(batch);
        Ok(())
    }
}

/// A task, where it stands.
#[derive(Clone, Copy)]
pub(super) struct Turn<'a> {
    pub task: &'a Task,
    /// With the task's own keywords innermost.
    pub frame: &'a Frame<'a>,
    pub name: &'a str,
}
