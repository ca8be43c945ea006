//! The methods. Each is a function from its parameters to its result.

mod calls;
mod fleet;
mod follow;
mod jobs;
mod lists;
mod logs;
mod process;
mod server;

use hostq_shared::text::{quoted, suggestion};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::follow::Outcome;
use crate::{failure::Kind, message::parse_params, request::Request};

/// No parameters.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoParams {}

/// Makes the dispatch and the schema from one list, so that they cannot differ.
macro_rules! methods {
    ($($file:ident: $($method:ident),+;)+) => {
        pub const NAMES: &[&str] = &[$($(stringify!($method),)+)+];

        /// Reads the parameters, and leaves the rest to a task.
        pub fn spawn(request: Request, method: &str, params: &str) {
            match method {
                $($(stringify!($method) => {
                    let params = parse_params(params);
                    tokio::spawn(async move {
                        request.answer(async { $file::$method(&request, params?).await }).await
                    });
                })+)+
                _ => refuse(request, method),
            }
        }

        #[cfg(test)]
        pub fn describe(schema: &mut crate::schema::Builder) {
            $($(schema.method(stringify!($method), $file::$method);)+)+
        }
    };
}

methods! {
    process: version, new_id, abandon;
    calls: open_caller, close_caller, call;
    jobs: submit, run, start, dry_run, cancel, retry, resume;
    follow: status, wait, watch;
    logs: logs;
    lists: jobs, tasks, hosts, pools;
    fleet: drain, enable, wait_until_idle, forget, create_pool, pause_pool, resume_pool, limit_pool;
    server: pause, approve, hand_over, schedules, add_schedule, pause_schedule, resume_schedule,
        run_schedule, remove_schedule;
}

fn refuse(request: Request, method: &str) {
    let hint = suggestion(method, NAMES.iter().copied());
    let why = Kind::UnknownMethod.because(format!("there is no method {}{hint}", quoted(method)));
    tokio::spawn(async move { request.answer::<()>(async { Err(why) }).await });
}
