//! The flags that every verb takes, and the prompt for a key's passphrase.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use clap::builder::{PossibleValuesParser, TypedValueParser};
pub use hostq_admin::settings::Settings;
use hostq_admin::{
    Error,
    settings::{LogFormat, Overrides},
};
use hostq_producer::{Key, KeyError};

use crate::show;

const PASSPHRASE_TRIES: usize = 3;

// The variables are not clap's to read: it would show their values, and take an empty one as set.
#[derive(clap::Args)]
#[command(next_help_heading = "Settings", next_display_order = 1000)]
pub struct Flags {
    /// The broker, as amqp(s)://USER:PASSWORD@HOST:PORT/VHOST [env: HOSTQ_URL]
    #[arg(long, global = true)]
    url: Option<String>,
    /// The private key that signs jobs [env: HOSTQ_KEY]
    #[arg(long, global = true, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The prefix of every queue and exchange; hostq by default [env: HOSTQ_NAMESPACE]
    #[arg(long, global = true, value_name = "NAME")]
    namespace: Option<String>,
    /// The config file, in place of those in /etc/hostq and ~/.config/hostq [env: HOSTQ_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How to write log lines; text by default
    #[arg(long, global = true, value_name = "FORMAT", value_parser = log_format())]
    log_format: Option<LogFormat>,
}

fn log_format() -> impl TypedValueParser<Value = LogFormat> {
    PossibleValuesParser::new(["text", "json"])
        .map(|name| if name == "json" { LogFormat::Json } else { LogFormat::Text })
}

impl From<Flags> for Overrides {
    fn from(Flags { url, key, namespace, config, log_format }: Flags) -> Self {
        Self { url, key, namespace, config, log_format }
    }
}

/// Asks on the terminal for the passphrase of the key at `path`.
pub fn unlock(path: &Path) -> Result<Key, Error> {
    let name = path.display().to_string();
    if !io::stdin().is_terminal() && !io::stderr().is_terminal() {
        return Err(Error::Invalid(format!(
            "the key {name} has a passphrase, and there is no terminal to ask for it on; \
             for unattended use, make a key without one: `hostq keygen PATH`"
        )));
    }
    for _ in 0..PASSPHRASE_TRIES {
        let prompt = format!("Passphrase for {}: ", show::one_line(&name));
        show::flush_stderr();
        let passphrase = rpassword::prompt_password(prompt)
            .map_err(|error| Error::Invalid(format!("cannot read the passphrase: {error}")))?;
        match Key::read_with_passphrase(path, &passphrase) {
            Err(wrong @ KeyError::WrongPassphrase(_)) => show::note(wrong),
            key => return Ok(key?),
        }
    }
    Err(Error::Invalid(format!("the key {name} stays locked, after {PASSPHRASE_TRIES} tries")))
}
