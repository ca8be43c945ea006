//! What follows a file's job: the download of a `fetch`, and the modules that run after a copy.

use std::time::Duration;

use hostq_producer::{Fetched, JobStatus};
use serde_json::{Value as Json, json};

use super::Run;
use super::context::TaskContext;
use super::outcome::{Outcome, ResultForm};
use super::request::Request;
use crate::Error;
use crate::files::{Afterwards, Fetching, Sent};
use crate::payload::{Payload, Program};

impl Run<'_> {
    /// The outcome is noted under `key`, since a second download would find nothing to change.
    pub(super) async fn download(
        &self,
        key: String,
        job: &JobStatus,
        task: u32,
        wanted: &Fetching,
    ) -> Result<Outcome, Error> {
        let (replay, Fetching { src, dest, fail_on_missing }) = (&self.playbook.replay, wanted);
        let failure = |msg: &str, counts: bool| {
            Ok(Outcome::of(json!({"failed": counts, "msg": msg, "file": src})))
        };
        let changed = match replay.get(&key) {
            Some(changed) => changed,
            None => match self.client.download_file(job, task, dest).await? {
                Fetched::Missing => {
                    return failure(
                        "the remote file does not exist, not transferring, ignored",
                        *fail_on_missing,
                    );
                }
                Fetched::IsFolder => {
                    return failure(
                        "remote file is a directory, fetch cannot work on directories",
                        *fail_on_missing,
                    );
                }
                Fetched::Failed(why) => return failure(&why, true),
                fetched => fetched == Fetched::Changed,
            },
        };
        replay.note(key, changed.into());
        let [sha1, md5] =
            Sent { path: Some(dest.clone()), bytes: None }.checksums().unwrap_or_default();
        Ok(Outcome::of(
            json!({"changed": changed, "dest": dest, "file": src, "checksum": sha1, "remote_checksum": sha1, "md5sum": md5}),
        ))
    }

    /// Runs what each request has to run once its file is there, and puts that in its outcome.
    pub(super) async fn follow_up(
        &self,
        current: TaskContext<'_>,
        requests: &[&Request],
        outcomes: &mut [Outcome],
    ) -> Result<(), Error> {
        let (mut positions, mut modules, mut removals) = (Vec::new(), Vec::new(), Vec::new());
        for (position, (request, outcome)) in requests.iter().zip(&*outcomes).enumerate() {
            let Some(then) = request.then.as_ref().filter(|_| outcome.went_well()) else {
                continue;
            };
            let field = |name| outcome.fields.get(name).and_then(Json::as_str).unwrap_or_default();
            let next = |program| Request {
                payload: Payload { program, ..request.payload.clone() },
                form: ResultForm::Module,
                then: None,
                delays: (Duration::ZERO, Duration::ZERO),
                ..(*request).clone()
            };
            let (name, place, mut args) = match then.clone() {
                Afterwards::Attributes(args) => ("file", "path", args),
                Afterwards::Unpack(args) => {
                    let remove = ["rm", "-rf", "--", field("folder")].map(String::from);
                    removals
                        .push(Request { is_read: false, ..next(Program::Command(remove.into())) });
                    ("unarchive", "src", args)
                }
            };
            args[place] = field("dest").into();
            modules.push(next(Program::Module(name.into(), args)));
            positions.push(position);
        }
        let mut results = Vec::new();
        for (part, requests) in [("then", &modules), ("remove", &removals)] {
            let ctx = current.ctx.at(part);
            results.push(
                self.dispatch(
                    TaskContext { ctx: &ctx, ..current },
                    &Vec::from_iter(requests),
                    &|_, _| {},
                )
                .await?,
            );
        }
        for (position, result) in positions.into_iter().zip(results.swap_remove(0)) {
            let outcome = &mut outcomes[position];
            match requests[position].then {
                Some(Afterwards::Attributes(_)) if result.went_well() => {
                    outcome.set("changed", outcome.is("changed") || result.is("changed"))
                }
                _ => *outcome = result,
            }
        }
        Ok(())
    }
}
