//! `hostq serve`.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use hostq_admin::settings::ServerSettings;
use hostq_system::signals::asked_to_stop;

use crate::{exit::Exit, settings::Settings, units};

const EXAMPLES: &str = "\
Examples:
  hostq token add alice --role operator --db results.db
  hostq serve --db results.db                       read only, on http://127.0.0.1:7280
  hostq serve --db postgres://hostq@db1/results --key server.key --trust people.pub

It signs only with --key, or the key in the [server] table: never with HOSTQ_KEY.";

/// Collect results; serve pages, an HTTP API and webhooks; and drive schedules and waiting jobs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The store: a SQLite file, which is made if it does not exist, or a postgres:// URL
    #[arg(long, value_name = "FILE|URL")]
    db: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1:7280]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// A file of public keys, whose work the server may sign
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
    /// The address at which people reach it, such as `https://ops.example.com/hostq`
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Serve HTTPS with this certificate chain, in PEM form
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, unless it is in the same file
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Delete finished jobs whose last news is older than this [default: keep all]
    #[arg(long, value_name = "DUR", value_parser = units::duration)]
    keep: Option<Duration>,
    /// Serve the collector's /metrics on this address, such as 127.0.0.1:9465
    #[arg(long, value_name = "ADDR")]
    metrics: Option<SocketAddr>,
}

pub async fn main(args: Args, settings: &Settings) -> Result<Exit> {
    let config = settings.server.clone();
    let server = ServerSettings {
        db: args.db.or(config.db),
        listen: args.listen.or(config.listen),
        trust: args.trust.or(config.trust),
        public_url: args.public_url.or(config.public_url),
        tls_cert: args.tls_cert.or(config.tls_cert),
        tls_key: args.tls_key.or(config.tls_key),
        keep: args.keep.or(config.keep),
        metrics: args.metrics.or(config.metrics),
        ..config
    };
    let (broker, key) = (settings.broker()?, settings.server_key()?);
    let stop = asked_to_stop().context("cannot catch signals")?;
    hostq_server::serve(server, broker, key, stop).await?;
    Ok(Exit::SUCCESS)
}
