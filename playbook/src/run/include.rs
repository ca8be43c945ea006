//! `include_tasks` and `include_role`.

use std::collections::BTreeMap;

use super::Run;
use super::context::{PerHost, StepContext, is_set};
use super::outcome::{Effect, Included, Outcome};
use crate::load::Loader;
use crate::model::{Keywords, Steps, Task};
use crate::payload::Args;
use crate::role::search_path;
use crate::template::Vars;
use crate::{Error, Event, Mistake};

const DEEPEST_INCLUDES: usize = 100;

impl Run<'_> {
    /// Runs the included files and roles an item at a time, each for all the hosts that chose it.
    pub(super) async fn include(
        &self,
        task: &Task,
        ctx: &StepContext<'_>,
        chosen: Vec<(String, Outcome)>,
    ) -> Result<(), Error> {
        let mut groups: BTreeMap<(usize, Included), (Vec<String>, PerHost, _)> = BTreeMap::new();
        for (host, outcome) in chosen {
            for effect in outcome.effects {
                let Effect::Include { what, index, item, label } = effect else { continue };
                let (hosts, passed, _) =
                    groups.entry((index, what)).or_insert((vec![], PerHost::new(), label));
                let mut vars = Vars::clone(&task.keywords.vars);
                vars.extend(Vars::clone(&item));
                passed.insert(host.clone(), vars.into());
                hosts.push(host.clone());
            }
        }
        for (number, ((_, what), (hosts, passed, item))) in groups.into_iter().enumerate() {
            let hosts = self.active(ctx, &hosts);
            let Some(first) = hosts.first() else { continue };
            let kept = ["no_log", "collections"]
                .map(|name| Some((name, task.keywords.settings.get(name)?.clone())));
            let kept =
                Keywords { settings: kept.into_iter().flatten().collect(), ..Keywords::default() };
            let mut inner =
                ctx.at(format_args!("include{number}")).under(&kept.into()).under(&task.apply);
            inner.passed.push(passed.into());
            let flush =
                task.looping.as_ref().and_then(|looping| looping.control.get("flush_handlers"));
            let flushes = is_set(flush, "flush_handlers", &self.scope(&inner, first, &task.at));
            match flushes
                .and_then(|flushes| Ok((flushes, self.read_included(task, &what, &inner)?)))
            {
                Ok((flushes, steps)) => {
                    let file = match &what {
                        Included::File(file) => file.display().to_string(),
                        Included::Role(args) => args
                            .get("name")
                            .or(args.get("role"))
                            .map(ToString::to_string)
                            .unwrap_or_default(),
                    };
                    self.console.show(&Event::Include { file, hosts: hosts.clone(), item });
                    self.steps(&steps, &inner, &hosts).await?;
                    if flushes == Some(true) {
                        self.flush_handlers(inner.at("handlers"), &hosts).await?;
                    }
                }
                Err(mistake) => {
                    let mistake = mistake.at(&task.at);
                    hosts.iter().for_each(|host| {
                        self.fail_outside_tasks(ctx, host, &task.title(), &mistake)
                    });
                }
            }
        }
        Ok(())
    }

    fn read_included(
        &self,
        task: &Task,
        what: &Included,
        ctx: &StepContext,
    ) -> Result<Steps, Mistake> {
        if ctx.passed.len() > DEEPEST_INCLUDES {
            let mistake =
                Mistake::new(format!("includes are nested more than {DEEPEST_INCLUDES} deep"));
            return Err(mistake.fix("end the cycle with `when`, or repeat with `until`"));
        }
        let (playbook, play) = (self.playbook, ctx.batch.play);
        let key = match what {
            Included::File(file) => Some(search_path(&ctx.levels, file, &play.folder)),
            Included::Role(_) => None,
        };
        if let Some(steps) = key.as_ref().and_then(|key| self.task_files.borrow().get(key).cloned())
        {
            return Ok(steps);
        }
        let (exports, magic) = &mut *ctx.batch.exports.borrow_mut();
        let passed = Keywords { vars: task.keywords.vars.clone(), ..Keywords::default() };
        let loader =
            Loader::new(&playbook.replay, playbook.extra.clone(), &play.folder, &ctx.levels);
        let loader = loader.during(play, exports.clone(), passed);
        let included = match what {
            Included::File(file) => loader.included_file(file),
            Included::Role(args) => loader.included_role(task, Args(args.clone())),
        };
        let included = included.map_err(|mut mistakes| mistakes.swap_remove(0))?;
        playbook.take_warnings().into_iter().for_each(|warning| self.warn(warning));
        *exports = included.exports;
        *magic = exports.magic().into();
        self.add_handlers(ctx, included.handlers);
        self.task_files
            .borrow_mut()
            .extend(key.filter(|_| included.is_reusable).map(|key| (key, included.steps.clone())));
        Ok(included.steps)
    }
}
