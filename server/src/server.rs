//! Starting the server's parts, and stopping them.

use std::{
    net::{Ipv4Addr, SocketAddr, SocketAddrV4},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use hostq_admin::settings::ServerSettings;
use hostq_collector::{Collector, Thread};
use hostq_link::{Broker, BrokerSettings, Link};
use hostq_producer::{Client, Key};
use hostq_shared::{ConnectLater, trust::Trust};
use hostq_store::ServerStore;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Error,
    app::App,
    condition, driver,
    listener::Listener,
    public_url::PublicUrl,
    routes,
    stores::Stores,
    webhooks::{self, Webhook},
};

/// Where the server listens, unless it is told otherwise.
pub const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7280));

const TRY_TO_LEAD_EVERY: Duration = Duration::from_millis(500);
const READY_LIMIT: Duration = Duration::from_secs(10);
const TIDY_EVERY: Duration = Duration::from_secs(60);

/// Collects and serves until `stop` ends, through any outage of the broker or the database.
pub async fn serve(
    settings: ServerSettings,
    broker: Broker,
    key: Option<Key>,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let db = settings.db.as_deref();
    let db =
        db.ok_or(Error::invalid("name the store with --db, or as db in the [server] table"))?;
    let mut collector = Collector::new(broker.clone(), db)?;
    collector = settings.keep.into_iter().fold(collector, Collector::keep);
    collector = settings.metrics.into_iter().fold(collector, Collector::metrics);
    settings.trust.as_deref().map(Trust::read).transpose().map_err(Error::invalid)?;
    let webhooks = Webhook::all(&settings.webhook)?;
    let listener = Listener::bind(&settings).await?;
    let public_url = PublicUrl::new(settings.public_url.as_deref(), listener.url())?;

    let stores = Stores::new(collector.store(), broker.names());
    let client =
        key.clone().into_iter().fold(Client::builder(broker.clone()), |it, key| it.key(key));
    let client = client.connect_later().map_err(Error::invalid)?;
    let link = Link::new(broker, "hostq serve");
    let app = Arc::new(App::new(client, key, link, stores, settings.trust, public_url, webhooks));

    let mut stop = pin!(stop);
    tokio::select! {
        prepared = prepare(&app) => prepared?,
        () = &mut stop => return Ok(()),
    }
    let mut progress = collector.progress();
    let mut collecting = pin!(collector.follow(stop));
    if !app.stores.location.is_shared() {
        // A second server of the same file fails here, before it has sent or answered anything.
        tokio::select! {
            ended = &mut collecting => return Ok(ended.map(drop)?),
            _ = progress.changed() => {}
        }
    }
    let mut parts = JoinSet::new();
    parts.spawn(condition::follow_store(app.clone(), progress));
    parts.spawn(condition::follow_broker(app.clone()));
    parts.spawn(lead_when_possible(app.clone()));
    let ready_app = app.clone();
    parts.spawn(async move {
        // So that whoever has seen /health answer can also give the server a job.
        let (app, mut is_ready) = (ready_app.clone(), ready_app.is_ready.subscribe());
        let _ = timeout(READY_LIMIT, async { is_ready.wait_for(|it| *it).await.is_ok() }).await;
        announce(&app, listener.url()).await;
        listener.serve(routes::all(app)).await;
    });
    let outcome = collecting.await;
    parts.shutdown().await;
    tokio::join!(app.reader.clone().close(), app.link.close());
    Ok(outcome.map(drop)?)
}

async fn prepare(app: &App) -> Result<(), Error> {
    app.stores.prepare(true).await?;
    for webhook in &app.webhooks {
        let name = webhook.name.clone();
        app.stores.run(move |store| store.add_webhook(&name)).await?;
    }
    Ok(())
}

async fn announce(app: &App, url: &str) {
    tracing::info!("listening on {url}");
    if app.key.is_none() {
        tracing::info!("there is no --key, so this server only reads");
    }
    if app.stores.run(ServerStore::tokens).await.is_ok_and(|tokens| tokens.is_empty()) {
        tracing::warn!(
            "nobody can log in yet; make a token with `hostq token add NAME --role operator --db {}`",
            app.stores.location
        );
    }
}

/// Of the servers of one store, one at a time does the work that no request asks for.
async fn lead_when_possible(app: Arc<App>) {
    loop {
        let store = app.stores.another();
        while let Ok(leads) = store.run(ServerStore::lead).await {
            if leads {
                tracing::debug!("this server leads");
                let Err(error) = tokio::select! {
                    failed = webhooks::deliver_all(&app, &store) => failed,
                    failed = driver::drive(&app, &store) => failed,
                    failed = keep_tidying(&store) => failed,
                };
                tracing::warn!("this server has stopped leading for now: {error}");
                break;
            }
            app.is_ready.send_replace(true);
            sleep(TRY_TO_LEAD_EVERY).await;
        }
        drop(store);
        sleep(TRY_TO_LEAD_EVERY).await;
    }
}

async fn keep_tidying(store: &Thread<ServerStore>) -> Result<std::convert::Infallible, Error> {
    loop {
        store.run(ServerStore::tidy).await?;
        sleep(TIDY_EVERY).await;
    }
}
