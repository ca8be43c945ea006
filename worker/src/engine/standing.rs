//! What the engine lets the rest of the worker know of its state.

use tokio::sync::watch;

use super::turn::Memory;
use crate::{problems::Cause, site::Site};

/// What the worker announces of its own state.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Standing {
    pub(crate) drained: bool,
    pub(crate) problem: Option<String>,
}

#[derive(Default)]
pub(super) struct Bulletin {
    pub(super) standing: watch::Sender<Standing>,
    pub(super) appetite: watch::Sender<u16>,
}

impl Bulletin {
    pub(super) fn post(&self, Site { metrics, problems, .. }: &Site, memory: &Memory) {
        let (drained, problem) = (memory.drained, problems.first());
        metrics.running.set(memory.running.len() as i64);
        metrics.journal_up.set((!problems.has(Cause::Journal)).into());
        metrics.drained.set(drained.into());
        let appetite = if problem.is_some() { 0 } else { memory.pools.appetite };
        self.appetite.send_if_modified(|known| std::mem::replace(known, appetite) != appetite);
        self.standing.send_if_modified(|known| {
            match (&known.problem, &problem) {
                (known, Some(problem)) if known.as_ref() != Some(problem) => {
                    tracing::error!("taking no work: {problem}")
                }
                (Some(_), None) => tracing::info!("taking work again"),
                _ if known.drained != drained => {
                    tracing::info!("{}", if drained { "drained" } else { "enabled" })
                }
                _ => return false,
            }
            *known = Standing { drained, problem };
            true
        });
    }
}
