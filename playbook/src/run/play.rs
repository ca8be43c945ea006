//! One play: its hosts, its batches and its sections.

use std::cell::RefCell;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::Run;
use super::context::{Batch, StepContext, is_set, rendered};
use super::results::FATAL_ERROR;
use crate::action::Shape;
use crate::load::variables;
use crate::model::Play;
use crate::template::Vars;
use crate::template::value::one_or_many;
use crate::{Error, Event, Mistake, source};

/// A play's keywords, rendered.
struct PlaySettings {
    name: String,
    hosts: Vec<String>,
    answers: Arc<Vars>,
    serial: Vec<String>,
    max_fail_percentage: Option<f64>,
    gathers: bool,
    forces_handlers: bool,
    in_step: bool,
}

impl Run<'_> {
    /// Refuses a pattern with a term that names nothing, before any play runs.
    pub(super) fn check_patterns(&self) -> Result<(), Error> {
        let inventory = self.inventory.borrow();
        let grows = self.playbook.loaded.grows_inventory;
        if let Some(limit) = &self.playbook.limit {
            limit.select(&inventory, true).map_err(Error::NoMatch)?;
        }
        for (index, play) in self.playbook.loaded.plays.iter().enumerate() {
            self.enter_play(play);
            // An earlier play may yet supply a later one's variables or hosts.
            match play.pattern(&self.play_scope(play, Arc::default())) {
                _ if !play.prompts.is_empty() && play.hosts.is_templated() => {}
                Err(mistake) if index == 0 => return Err(mistake.into()),
                Ok(pattern)
                    if index == 0
                        || !(grows
                            || play.hosts.texts().iter().any(|t| t.0.contains("hostvars"))) =>
                {
                    inventory
                        .select(&pattern, true)
                        .map_err(|m| Error::NoMatch(m.at(&play.hosts.at)))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn settings(&self, play: &Play, index: usize) -> Result<PlaySettings, Mistake> {
        let answers = Arc::new(self.vars_prompt(play, index).await?);
        let scope = self.play_scope(play, answers.clone());
        let setting = |name| rendered(play.setting(name), name, Shape::Any, &scope);
        let text = |name| Ok::<_, Mistake>(setting(name)?.map(|value| value.to_string()));
        let pattern = play.pattern(&scope)?;
        let mut hosts = self.playbook.hosts_of(&pattern, &self.inventory.borrow())?;
        match text("order")?.as_deref() {
            None | Some("inventory") => {}
            Some("reverse_inventory") => hosts.reverse(),
            Some("sorted") => hosts.sort(),
            Some("reverse_sorted") => hosts.sort_by(|a, b| b.cmp(a)),
            Some("shuffle") => {
                fastrand::Rng::with_seed(self.playbook.replay.seed("")).shuffle(&mut hosts)
            }
            Some(other) => return Err(play.hosts.at.mistake(format!("`{other}` is not an order"))),
        }
        let share = text("max_fail_percentage")?.map(|share| share.trim_end_matches('%').parse());
        let name =
            play.name.as_ref().map(|name| scope.render(name).unwrap_or_else(|_| name.literal()));
        Ok(PlaySettings {
            name: name.map_or(pattern, |name| name.to_string()),
            hosts,
            answers,
            serial: setting("serial")?
                .iter()
                .flat_map(one_or_many)
                .map(|n| n.to_string())
                .collect(),
            max_fail_percentage: share
                .transpose()
                .map_err(|_| "`max_fail_percentage` must be a number".to_owned())?,
            gathers: is_set(play.setting("gather_facts"), "gather_facts", &scope)?.unwrap_or(true),
            forces_handlers: is_set(play.setting("force_handlers"), "force_handlers", &scope)?
                .unwrap_or(self.playbook.options.force_handlers),
            in_step: text("strategy")?.is_none_or(|strategy| strategy == "linear"),
        })
    }

    pub(super) async fn play(&self, play: &Play, index: usize) -> Result<(), Error> {
        self.enter_play(play);
        let planned = self.settings(play, index).await.and_then(|settings| {
            Ok((batch_sizes(&settings.serial, settings.hosts.len())?, settings))
        });
        let (sizes, settings) = match planned {
            Ok(planned) => planned,
            Err(mistake) => {
                let reason = format!("a keyword of the play at {} has a mistake", play.hosts.at);
                self.stop_showing(reason, mistake.at(&play.hosts.at).brief());
                return Ok(());
            }
        };
        if settings.hosts.is_empty() {
            self.console.show(&Event::Play { name: settings.name.clone(), hosts: Vec::new() });
        }
        let ended = RefCell::default();
        let mut waiting = settings.hosts.as_slice();
        for (number, size) in sizes.into_iter().enumerate() {
            let hosts = waiting.split_off(..size).unwrap_or_default();
            let batch = Batch {
                play,
                name: settings.name.clone(),
                play_hosts: &settings.hosts,
                hosts,
                max_fail_percentage: settings.max_fail_percentage,
                in_step: settings.in_step,
                vars_files: Default::default(),
                halted: RefCell::new(
                    hosts.iter().filter(|host| self.is_out(host)).cloned().collect(),
                ),
                caught: Default::default(),
                ended: &ended,
                answers: settings.answers.clone(),
                exports: (play.exports.clone(), play.exports.magic().into()).into(),
                handlers: Vec::from_iter(play.handlers.iter().map(|it| (it.clone(), Vec::new())))
                    .into(),
                roles_run: Default::default(),
                left_role: Default::default(),
                started: Default::default(),
                clearings: Default::default(),
                halted_by_fatal_error: Default::default(),
                notified: Default::default(),
                semaphores: Default::default(),
            };
            let ctx = StepContext::new(&batch, format!("{index}.{number}"));
            let entering = self.active(&ctx, hosts);
            if entering.is_empty() || self.stopped.get().is_some() {
                continue;
            }
            self.update_host_lists(&batch);
            self.console
                .show(&Event::Play { name: settings.name.clone(), hosts: entering.clone() });
            if batch.in_step {
                self.sections(&ctx, &settings, hosts).await?;
            } else {
                let alone = async |host: &String| {
                    self.sections(&ctx.at(host), &settings, std::slice::from_ref(host)).await
                };
                try_join_all(hosts.iter().map(alone)).await?;
            }
            if batch.halted_by_fatal_error.borrow().is_some() {
                self.stop(FATAL_ERROR);
            }
            self.name_unrun_handlers(&ctx);
            if !batch.started.borrow().is_empty() {
                self.start_at.set(None);
            }
            let has_more = !waiting.is_empty() || index + 1 < self.playbook.loaded.plays.len();
            if has_more && entering.iter().all(|host| self.is_out(host)) {
                self.stop("no host is left in this batch");
            }
        }
        Ok(())
    }

    async fn sections(
        &self,
        ctx: &StepContext<'_>,
        settings: &PlaySettings,
        hosts: &[String],
    ) -> Result<(), Error> {
        let (play, entered) = (ctx.batch.play, self.active(ctx, hosts));
        if settings.gathers {
            // A file whose name needs facts is read once they are in.
            self.read_vars_files(ctx, hosts, false);
            self.task(&play.gathering, &ctx.at("facts"), hosts).await?;
        }
        self.read_vars_files(ctx, hosts, true);
        for (number, steps) in play.sections.iter().enumerate() {
            let ctx = ctx.at(number);
            self.steps(steps, &ctx, hosts).await?;
            let flush = self.flush_handlers(ctx.at("handlers"), hosts);
            if settings.forces_handlers {
                self.despite_failures(&ctx, &entered, flush).await?
            } else {
                flush.await?
            }
        }
        Ok(())
    }

    fn read_vars_files(&self, ctx: &StepContext, hosts: &[String], must: bool) {
        let play = ctx.batch.play;
        for host in self.active(ctx, hosts) {
            if play.vars_files.iter().all(|name| name.plain_text().is_some()) {
                ctx.batch.vars_files.borrow_mut().insert(host, play.known_vars_files.clone());
                continue;
            }
            let mut vars = Vars::new();
            for choices in &play.vars_files {
                let scope = self.scope(ctx, &host, &choices.at);
                let mut found = choices.one_or_many().iter().map(|name| {
                    let name = scope.render(name)?.to_string();
                    source::find(&name, "vars", &scope.origin.search_path())
                });
                let first = found.clone().find(Result::is_ok).or_else(|| found.next());
                match first.map(|path| variables::from_file(&path?, &self.playbook.replay.inputs)) {
                    Some(Ok(read)) => vars.extend(read),
                    Some(Err(mistake)) if must => {
                        let mistake = mistake.at(&choices.at);
                        self.fail_outside_tasks(ctx, &host, "vars_files", &mistake);
                        break;
                    }
                    _ => {}
                }
                ctx.batch.vars_files.borrow_mut().insert(host.clone(), Arc::new(vars.clone()));
            }
        }
    }
}

/// The last size repeats. A share is rounded down, but is at least one host; zero is everyone.
fn batch_sizes(serial: &[String], total: usize) -> Result<Vec<usize>, Mistake> {
    let mut sizes = Vec::new();
    let mut left = total;
    while left > 0 {
        let written = serial.get(sizes.len()).or(serial.last()).map_or("0", String::as_str);
        let number: f64 = written
            .trim_end_matches('%')
            .parse()
            .ok()
            .filter(|number: &f64| !number.is_nan())
            .ok_or_else(|| format!("`serial` cannot be `{written}`"))?;
        let size = match written.ends_with('%') {
            true => ((total as f64 * number / 100.0) as usize).max(1),
            false if number < 1.0 => left,
            false => number as usize,
        };
        sizes.push(size.min(left));
        left -= size.min(left);
    }
    Ok(sizes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn serial_takes_numbers_and_shares_and_repeats_its_last() {
        let sizes = |serial: &str, total| {
            super::batch_sizes(
                &serial.split_whitespace().map(Into::into).collect::<Vec<_>>(),
                total,
            )
            .unwrap()
        };
        assert_eq!(sizes("", 3), [3]);
        assert_eq!(sizes("1 30%", 11), [1, 3, 3, 3, 1]);
        assert_eq!(sizes("10%", 2), [1, 1]);
        assert_eq!(sizes("2 0", 7), [2, 5]);
    }
}
