//! `include_tasks`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Run;
use super::context::{PerHost, StepContext, is_set};
use super::outcome::{Effect, Outcome};
use crate::load::Loader;
use crate::model::{Keywords, Steps, Task};
use crate::template::Vars;
use crate::{Error, Event, Mistake};

const DEEPEST_INCLUDES: usize = 100;

impl Run<'_> {
    /// Runs the included files an item at a time, each for all the hosts that chose it.
    pub(super) async fn include(
        &self,
        task: &Task,
        ctx: &StepContext<'_>,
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
            let hosts = self.active(ctx, &hosts);
            let Some(first) = hosts.first() else { continue };
            let no_log = task.keywords.settings.get("no_log").map(|node| ("no_log", node.clone()));
            let secrecy =
                Keywords { settings: no_log.into_iter().collect(), ..Keywords::default() };
            let mut inner =
                ctx.at(format_args!("include{number}")).under(&secrecy.into()).under(&task.apply);
            inner.passed.push(passed.into());
            let flush =
                task.looping.as_ref().and_then(|looping| looping.control.get("flush_handlers"));
            let flushes = is_set(flush, "flush_handlers", &self.scope(&inner, first, &task.at));
            match flushes.and_then(|flushes| Ok((flushes, self.read_tasks(&file, &inner)?))) {
                Ok((flushes, steps)) => {
                    let file = file.display().to_string();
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

    fn read_tasks(&self, file: &Path, ctx: &StepContext) -> Result<Steps, Mistake> {
        if ctx.passed.len() > DEEPEST_INCLUDES {
            let mistake =
                Mistake::new(format!("includes are nested more than {DEEPEST_INCLUDES} deep"));
            return Err(mistake.fix("end the cycle with `when`, or repeat with `until`"));
        }
        let (playbook, play) = (self.playbook, ctx.batch.play);
        let key = (play.folder.to_path_buf(), file.to_owned());
        if let Some(steps) = self.task_files.borrow().get(&key) {
            return Ok(steps.clone());
        }
        let loader =
            Loader::new(&playbook.replay, playbook.extra.clone(), &play.folder, &ctx.levels);
        let (steps, is_reusable) =
            loader.included_file(file).map_err(|mut mistakes| mistakes.swap_remove(0))?;
        playbook.take_warnings().into_iter().for_each(|warning| self.warn(warning));
        self.task_files.borrow_mut().extend(is_reusable.then(|| (key, steps.clone())));
        Ok(steps)
    }
}
