//! Starting a worker's parts, and stopping them in order.

use std::{sync::Arc, thread, time::Duration};

use hostq_shared::{
    HostName, PoolName, limits, machine, monitor,
    topology::{EPHEMERAL_SUFFIX, Route},
};
use tokio::{runtime, sync::oneshot};
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Worker, disk,
    engine::{self, Input},
    journal::Journal,
    metrics::Metrics,
    runner::Runner,
    session::Sessions,
    settings::Site,
    state_dir::StateDir,
    trust_file::TrustFile,
    worker::Kind,
};

const MOST_CONCURRENCY: usize = 4096;
const MOST_LABELS: usize = 256;
const STUCK_HANDLER_PATIENCE: Duration = Duration::from_secs(1);

/// The worker gets a thread and a runtime to itself, so that nothing the caller's runtime is
/// busy with can keep it from its heartbeats.
pub(crate) async fn run(worker: Worker, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let (handlers, stopping) = (runtime::Handle::current(), CancellationToken::new());
    let _stop_if_dropped = stopping.clone().drop_guard();
    let (report, mut outcome) = oneshot::channel();
    let main = {
        let stopping = stopping.clone();
        move || {
            let runtime = runtime::Builder::new_current_thread()
                .max_blocking_threads(2 * MOST_CONCURRENCY)
                .enable_all()
                .build();
            let runtime = runtime.map_err(Error::system("start a runtime"));
            let _ = report.send(runtime.and_then(|runtime| {
                let outcome = runtime.block_on(work(worker, handlers, stopping));
                runtime.shutdown_timeout(STUCK_HANDLER_PATIENCE);
                outcome
            }));
        }
    };
    thread::Builder::new()
        .name("hostq-worker".into())
        .spawn(main)
        .map_err(Error::system("start a thread"))?;
    let outcome = tokio::select! {
        outcome = &mut outcome => outcome,
        () = stop => {
            stopping.cancel();
            outcome.await
        }
    };
    outcome.unwrap_or_else(|_| Err(panicked()))
}

fn panicked() -> Error {
    Error::system("go on")(std::io::Error::other("a thread of the worker panicked"))
}

async fn work(
    worker: Worker,
    handlers: runtime::Handle,
    stopping: CancellationToken,
) -> Result<(), Error> {
    let site = Arc::new(settle(worker)?);
    let journal = Journal::open(&site)?;
    site.state_dir
        .prepare_slots(site.tuning.concurrency)
        .map_err(Error::system("prepare the state directory"))?;
    if let Some(address) = site.tuning.metrics {
        let monitor =
            monitor::bind(address).await.map_err(Error::system(format!("listen on {address}")))?;
        let watched = site.clone();
        tokio::spawn(monitor.serve(site.metrics.registry(), move || watched.metrics.health()));
    }
    let has_served_before = !journal.is_new;
    let runner = Arc::new(Runner::new(site.clone(), handlers));
    let (engine, mut ended) = engine::start(site.clone(), journal, runner.clone())?;
    tokio::spawn(disk::keep_tidy(site.clone(), runner));
    let sessions = Sessions::new(site.clone(), engine.clone(), has_served_before);

    let asking_to_stop = async {
        stopping.cancelled().await;
        if site.is_local() {
            // Nobody is left to restart a temporary worker, but the broker may never come back.
            let _ =
                tokio::time::timeout(Duration::from_secs(24 * 3600), sessions.all_is_done()).await;
        }
        engine.send(Input::Stop);
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = &mut ended => outcome,
        error = sessions.keep_connected() => {
            engine.send(Input::Stop);
            let _ = ended.await;
            Ok(Err(error))
        }
        never = asking_to_stop => never,
    };
    sessions.close().await;
    outcome.unwrap_or_else(|_| Err(panicked()))
}

/// Checks the settings, and takes the state directory.
fn settle(worker: Worker) -> Result<Site, Error> {
    let Worker { broker, kind, name, pools: pool_names, tuning, mut modules } = worker;
    let mut pools: Vec<PoolName> = Vec::new();
    for pool in pool_names {
        let pool = pool.parse().map_err(Error::settings)?;
        pools.extend((!pools.contains(&pool)).then_some(pool));
    }
    let bad_label = tuning.labels.iter().find(|(key, value)| {
        key.is_empty()
            || key.contains([',', '='])
            || value.contains(',')
            || key.len() + value.len() > limits::LABEL
    });
    let faults = [
        (
            !(1..=MOST_CONCURRENCY).contains(&tuning.concurrency),
            format!("the concurrency must be 1 to {MOST_CONCURRENCY}"),
        ),
        (
            tuning.result_bytes > limits::RESULT,
            format!("result_bytes is past the limit of {}", limits::RESULT),
        ),
        (tuning.reboot_command.is_empty(), "the reboot command is empty".into()),
        (tuning.labels.len() > MOST_LABELS, format!("the limit is {MOST_LABELS} labels")),
        (
            bad_label.is_some(),
            format!("a label needs a key, no comma and at most {} bytes", limits::LABEL),
        ),
        (
            matches!(kind, Kind::Ephemeral { .. }) && pools.is_empty(),
            "an ephemeral worker needs a pool".into(),
        ),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(applies, _)| *applies) {
        return Err(Error::Settings(fault));
    }
    modules.check()?;

    let host_name = |name: String| match name.parse::<HostName>().map_err(Error::settings)? {
        name if ["localhost", "all"].contains(&name.as_str()) => Err(Error::Settings(format!(
            "a worker cannot be named {name}, which means something else as a target"
        ))),
        name => Ok(name),
    };
    let (name, route, trust, state_dir) = match kind {
        Kind::Host { state_dir, trust_file } => {
            let name = host_name(name.unwrap_or_else(machine::host_name))?;
            (
                name.clone(),
                Some(Route::Host(name)),
                TrustFile::open(trust_file)?,
                StateDir::take(&state_dir)?,
            )
        }
        Kind::Ephemeral { trust_file } => {
            let name = host_name(name.unwrap_or_else(|| {
                format!(
                    "{}-{:06x}{EPHEMERAL_SUFFIX}",
                    machine::host_name(),
                    fastrand::u32(..1 << 24)
                )
            }))?;
            (name, None, TrustFile::open(trust_file)?, StateDir::temporary()?)
        }
        Kind::Local { scope, state_dir, submitter } => {
            let state_dir = StateDir::take_when_free(&state_dir)?;
            (
                HostName::localhost(),
                Some(Route::Local(scope)),
                TrustFile::only(submitter),
                state_dir,
            )
        }
    };
    Ok(Site {
        broker,
        name,
        route,
        pools,
        tuning,
        state_dir,
        trust,
        modules,
        metrics: Metrics::default(),
    })
}
