//! Driving a rollout: releasing its tasks as the window allows.

mod window;

use std::{collections::HashSet, time::Duration};

use hostq_shared::{
    JobId, State,
    link::{BrokerErrorKind, Lock},
    wire::{self, Record},
};
use tokio::time::timeout;

use self::window::{Moves, Seen, Window};
use crate::{
    Client, Error, Watch,
    background::Background,
    orders::{Payload, Sending, decision, release},
    send::{SKIPPED_AS_OFFLINE, unconfirmed},
};

/// No message says that a host has gone offline.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Drives to the end. After any trouble with the broker it starts over from the history, exactly
/// as a resume from another machine would.
pub(crate) fn drive(
    client: Client,
    job: JobId,
    payload: Payload,
    lock: Lock,
) -> Background<Result<(), Error>> {
    Background::spawn(async move {
        let mut lock = Some(lock);
        loop {
            let stint = async {
                let mut lock = match lock.take() {
                    Some(lock) => lock,
                    None => client.take_the_wheel_back(job).await?,
                };
                tokio::select! {
                    biased;
                    error = lock.lost() => Err(error.into()),
                    done = drive_from_history(&client, job, &payload) => done,
                }
            };
            match stint.await {
                // A queue that is gone stays gone until its worker is back, which may be never.
                Err(Error::Broker(error)) if error.kind() == BrokerErrorKind::Missing => {
                    return Err(unconfirmed(job)(error));
                }
                Err(Error::Broker(error)) if error.is_transient() => client.back_off(&error).await,
                done => return done,
            }
        }
    })
}

async fn drive_from_history(client: &Client, job: JobId, payload: &Payload) -> Result<(), Error> {
    let live = client.0.tail.subscribe(client.link(), job).await?;
    let fold = client.read_whole(job).await?;
    client.vouch_for_record(&fold)?;
    client.send_again(&fold, payload, true).await?;
    client.recovered().await;
    let Some((rollout, size)) =
        fold.record().and_then(|record| Some((record.rollout?, record.size())))
    else {
        return Err(Error::UnknownJob(job));
    };
    let mut window = Window::new(rollout, size);
    let mut watch = Watch::new(client.clone(), fold, live, None);
    while let Some(record) = watch.fold.record().filter(|_| !watch.fold.is_finished()) {
        let is_cancelled = |task| watch.fold.facts(task).cancel_requested_at().is_some();
        let mut offline = HashSet::new();
        if rollout.skip_offline || window.open().iter().any(|task| is_cancelled(*task)) {
            let hosts = record.hosts.iter().map(|host| record.route_to(&host.name));
            offline = client.offline(hosts.collect()).await?;
        }
        let moves = window.advance(|task| Seen {
            state: watch.fold.state(task),
            cancel_requested: is_cancelled(task),
            offline: !offline.is_empty()
                && record.route(task).is_some_and(|route| offline.contains(&route)),
        });
        make(client, record, payload, moves).await?;
        if let Ok(change) = timeout(LOOK_AGAIN, watch.next_changed()).await {
            change?;
            watch.skip_to_present();
        }
    }
    Ok(())
}

async fn make(
    client: &Client,
    record: &Record,
    payload: &Payload,
    moves: Moves,
) -> Result<(), Error> {
    let (job, now) = (record.job, wire::now());
    let budget = record.rollout.map_or(0, |rollout| rollout.max_failures);
    let stopped = format!("the rollout stopped: more tasks failed than the {budget} allowed");
    let unstarted = "cancelled while the host was offline; it had reported no start";
    let started = "given up on after a cancel, while the host was offline";
    let endings = [
        (moves.over_budget, State::Skipped, stopped.as_str()),
        (moves.offline, State::Skipped, SKIPPED_AS_OFFLINE),
        (moves.abandoned_queued, State::Cancelled, unstarted),
        (moves.abandoned_running, State::Lost, started),
    ];
    let endings = endings.into_iter().filter(|(tasks, ..)| !tasks.is_empty());
    let mut notes: Vec<_> =
        endings.map(|(tasks, state, why)| decision(job, tasks, state, why.into())).collect();
    if !moves.release.is_empty() {
        notes.push(release(job, moves.release.iter().copied(), now, client.0.key.as_ref()));
    }
    if !notes.is_empty() {
        // The history first, so that whoever resumes counts these tasks against the window.
        client.link().publish(notes).await?;
        let tasks =
            moves.release.into_iter().map(|task| Sending { task, released_at: now, again: false });
        client.link().publish(client.orders(record, payload).messages(tasks)).await?;
    }
    Ok(())
}
