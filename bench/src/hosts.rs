//! Real workers from the library, many to a process, with a handler that does nothing.

use std::{env, ops::Range};

use anyhow::{Context as _, Result};
use futures_util::future::try_join_all;
use hostq_tests::Background;
use hostq_worker::{Broker, Context, Failure, Worker};

use crate::rig::Rig;

pub const VERB: &str = "--serve-hosts";
pub const HANDLER: &str = "nothing";

/// Starts the hosts `h<N>`, for each number in `numbers`.
pub fn start(rig: &Rig, numbers: Range<usize>) -> Result<Background> {
    let range = [numbers.start, numbers.end].map(|number| number.to_string());
    Ok(rig.command(env::current_exe()?).arg(VERB).args(range).arg(rig.trust_file()).spawn())
}

async fn nothing(_: Context, (): ()) -> Result<(), Failure> {
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub async fn serve(args: &[String]) -> Result<()> {
    let [first, end, trust] = args.first_chunk().context("too few arguments")?;
    let broker = Broker::from_env()?;
    let worker = |number: usize| {
        let name = format!("h{number}");
        Worker::new(broker.clone(), format!("state-{name}"), trust)
            .name(name)
            .handler(HANDLER, nothing)
            .run()
    };
    try_join_all((first.parse()?..end.parse()?).map(worker)).await?;
    Ok(())
}
