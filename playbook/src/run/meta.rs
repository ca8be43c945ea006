//! `meta`.

use std::collections::HashSet;
use std::sync::Arc;

use super::Run;
use super::frame::Frame;
use crate::Error;
use crate::model::Task;

impl Run<'_> {
    pub(super) async fn meta(
        &self,
        task: &Task,
        frame: &Frame<'_>,
        hosts: &[String],
    ) -> Result<(), Error> {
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
            "flush_handlers" if !frame.in_handler() => {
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
