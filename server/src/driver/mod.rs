//! The work that needs no submitter: schedules, jobs that wait, and rollouts.
//!
//! Only the server that leads runs this. It keeps nothing that it cannot read back from the store and
//! the history, so after any failure it simply starts over.

mod cipher;
mod conditions;
mod intake;
mod jobs;
mod parents;
mod requests;
mod runs;
mod schedules;
mod timetable;

use std::{convert::Infallible, sync::Arc, time::Duration};

use hostq_collector::Thread;
use hostq_producer::{Client, JobId};
use hostq_shared::{
    PublicKey, ServerExt, Signing,
    held::{HeldJob, KeptJob},
    topology::SERVER_KEY,
    trust::{Grant, Trust},
    wire::Work,
};
use hostq_store::{NewDriven, ServerStore};
use tokio::{
    sync::{Mutex, Notify, mpsc},
    time::sleep,
};

use self::cipher::Cipher;
pub(crate) use self::schedules::list as list_schedules;
pub use self::timetable::Timetable;
use crate::app::App;

const START_OVER_AFTER: Duration = Duration::from_millis(500);

/// Why the driver must start over.
#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Store(#[from] hostq_collector::Error),
    #[error(transparent)]
    Client(#[from] hostq_producer::Error),
    #[error(transparent)]
    Broker(#[from] hostq_link::BrokerError),
    #[error("{0}")]
    Other(String),
}

type Result<T, E = Setback> = std::result::Result<T, E>;

struct Driver<'a> {
    app: &'a Arc<App>,
    /// The connection that holds the leader's lock.
    store: &'a Thread<ServerStore>,
    client: Client,
    own_key: PublicKey,
    cipher: Cipher,
    /// Jobs that are new, or whose gate has changed.
    changed_jobs: mpsc::UnboundedSender<JobId>,
    changed_schedules: Notify,
    /// Held from reading a schedule until what follows from it is written.
    schedules_lock: Mutex<()>,
}

/// Runs until the leader's `store` fails.
pub(crate) async fn drive(
    app: &Arc<App>,
    store: &Thread<ServerStore>,
) -> Result<Infallible, crate::Error> {
    let mut last_setback = String::new();
    loop {
        let Err(setback) = listen_and_drive(app, store).await;
        app.is_ready.send_replace(true);
        if let Setback::Store(error) = setback {
            return Err(error.into());
        } else if setback.to_string() != last_setback {
            last_setback = setback.to_string();
            tracing::warn!("schedules and waiting jobs stand still for now: {last_setback}");
        }
        // A leader that has lost its lock must find that out even while the broker is away.
        store.run(|store| store.reader.offset()).await?;
        sleep(START_OVER_AFTER).await;
    }
}

async fn listen_and_drive(app: &Arc<App>, store: &Thread<ServerStore>) -> Result<Infallible> {
    let inbox = app.link.listen(SERVER_KEY).await?;
    app.is_ready.send_replace(true);
    let Some(key) = &app.key else { return requests::only_list(app, inbox).await };
    let (changed_jobs, changes) = mpsc::unbounded_channel();
    let driver = Driver {
        app,
        store,
        client: app.reader.acting_for("the server".into(), Trust::default()),
        own_key: key.public(),
        cipher: Cipher::of(key),
        changed_jobs,
        changed_schedules: Notify::new(),
        schedules_lock: Mutex::new(()),
    };
    // Only a store that has all that the last leader published can tell what it has sent.
    while !app.catch_up().await {
        app.link.connect().await?;
        store.run(|store| store.reader.offset()).await?;
        sleep(START_OVER_AFTER).await;
    }
    for jobs in store.run(ServerStore::unannounced).await?.chunks(jobs::AT_ONCE).map(Vec::from) {
        let driven = store.run(move |store| store.driven(&jobs)).await?;
        let held: Vec<_> = driven.iter().filter_map(|it| driver.open(it.job, &it.sealed)).collect();
        driver.client.announce(&Vec::from_iter(&held)).await?;
    }
    tokio::select! {
        failed = driver.answer_requests(inbox) => failed,
        failed = driver.release_jobs(changes) => failed,
        failed = driver.run_schedules() => failed,
    }
}

impl Driver<'_> {
    /// The trust file as it is now. While it cannot be read, nothing is decided.
    fn trust(&self) -> Result<Trust> {
        let Some(file) = &self.app.trust_file else { return Ok(Trust::default()) };
        std::fs::File::open(file).map_err(|error| {
            Setback::Other(format!("cannot read the trust file {}: {error}", file.display()))
        })?;
        Ok(self.app.trust())
    }

    /// What `key` may do here. The server's own key needs no line.
    fn grant(&self, trust: &Trust, key: PublicKey) -> Result<Grant, String> {
        let own = (key == self.own_key).then(Grant::default);
        trust.grant(&key).cloned().or(own).ok_or_else(|| {
            format!("the key {} is not in the server's trust file", key.fingerprint())
        })
    }

    fn permit(&self, trust: &Trust, key: PublicKey, work: &Work) -> Result<(), String> {
        self.grant(trust, key)?.check_for_server(work)
    }

    /// The key whose rights a job has.
    fn requester(&self, job: &HeldJob) -> PublicKey {
        hostq_shared::held::requester(self.own_key, job.signer, &job.work).unwrap_or(self.own_key)
    }

    fn open(&self, job: JobId, sealed: &str) -> Option<HeldJob> {
        let held = self
            .cipher
            .open::<KeptJob>(&format!("job {job}"), sealed)
            .and_then(|it| it.open().ok());
        if held.is_none() {
            tracing::warn!("job {job} waits for a server with the key that it was stored under");
        }
        held
    }

    fn row_of(&self, job: &HeldJob) -> Result<NewDriven> {
        let (id, parents) = (job.record.job, Vec::from_iter(job.waits.parents()));
        Ok(NewDriven {
            job: id,
            tasks: job.record.size(),
            due: job.due_at().or(parents.is_empty().then_some(jiff::Timestamp::UNIX_EPOCH)),
            sealed: self.cipher.seal(&format!("job {id}"), &job.kept)?,
            parents,
            unique: job.waits.unique.clone(),
        })
    }
}
