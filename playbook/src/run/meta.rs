//! `meta`.

use std::collections::HashSet;
use std::sync::Arc;

use super::Run;
use super::context::StepContext;
use crate::Error;
use crate::model::Task;
use crate::role::role_of;

impl Run<'_> {
    pub(super) async fn meta(
        &self,
        task: &Task,
        ctx: &StepContext<'_>,
        hosts: &[String],
    ) -> Result<(), Error> {
        let mut chosen = Vec::new();
        let mut verb = String::new();
        for host in hosts {
            let scope = self.scope(ctx, host, &task.at);
            let wanted = scope.first_false(ctx.conditions()).and_then(|blocker| match blocker {
                Some(_) => Ok(None),
                None => Ok(super::plan::arguments(task, ctx, &scope)?.text("free_form")),
            });
            match wanted {
                Ok(None) => {}
                Ok(Some(wanted)) => {
                    verb = wanted;
                    chosen.push(host.clone());
                }
                Err(mistake) => self.fail_outside_tasks(ctx, host, &task.title(), &mistake),
            }
        }
        let batch = ctx.batch;
        // As in Ansible, the first host's `when` decides a verb that affects every host.
        let for_all = chosen.first() == hosts.first();
        match verb.as_str() {
            "flush_handlers" if !ctx.in_handler() => {
                self.flush_handlers(ctx.at("handlers"), &chosen).await?
            }
            "end_host" => batch.ended.borrow_mut().extend(chosen),
            "end_role" if role_of(&ctx.levels).is_some() && !ctx.in_handler() => {
                batch.left_role.borrow_mut().extend(chosen)
            }
            "end_role" => {
                let mistake = task.at.mistake("`end_role` works only among a role's tasks");
                chosen
                    .iter()
                    .for_each(|host| self.fail_outside_tasks(ctx, host, &task.title(), &mistake));
            }
            "end_batch" if for_all => batch.ended.borrow_mut().extend(batch.hosts.iter().cloned()),
            "end_play" if for_all => {
                batch.ended.borrow_mut().extend(batch.play_hosts.iter().cloned())
            }
            "clear_facts" => chosen.iter().for_each(|host| {
                self.change_host(host, |own| own.facts = Arc::default());
                self.store_facts(host, &Default::default(), false);
            }),
            "clear_host_errors" if for_all => {
                batch.clearings.set(batch.clearings.get() + 1);
                let others = batch.halted_by_fatal_error.take();
                for host in others.iter().flatten().filter(|_| self.stopped.get().is_none()) {
                    batch.halted.borrow_mut().remove(host);
                }
                let cleared: HashSet<&String> = batch.play_hosts.iter().collect();
                self.failed.borrow_mut().retain(|host| !cleared.contains(host));
                self.unreachable.borrow_mut().retain(|host| !cleared.contains(host));
            }
            // `reset_connection` has nothing to do, because no task keeps a connection.
            _ => {}
        }
        self.update_host_lists(batch);
        Ok(())
    }
}
