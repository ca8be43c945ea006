//! Finding and reading config files.

use std::{
    env,
    fs::File,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use hostq_shared::text;

use super::schema::Config;
use crate::error::{Error, Result};

const SYSTEM_FILE: &str = "/etc/hostq/config.toml";
const LARGEST: u64 = 1 << 20;

/// The path in an environment variable. An empty variable counts as not set.
pub fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The user's file over the system's. The system's may be private to the worker.
pub fn read_usual() -> Result<Config> {
    let folder = path_in("XDG_CONFIG_HOME").filter(|folder| folder.is_absolute());
    let folder = folder.or_else(|| Some(env::home_dir()?.join(".config")));
    let users = folder.map(|folder| folder.join("hostq/config.toml")).filter(|path| path.exists());
    let systems = match File::open(SYSTEM_FILE).map_err(|error| error.kind()) {
        Err(ErrorKind::NotFound | ErrorKind::PermissionDenied) => Config::default(),
        _ => read(Path::new(SYSTEM_FILE))?,
    };
    Ok(users.as_deref().map(read).transpose()?.unwrap_or_default().over(systems))
}

pub fn read(path: &Path) -> Result<Config> {
    let load = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(LARGEST + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > LARGEST {
            return Err(Error::invalid("it is past the limit of 1 MiB"));
        }
        let mut config = parse(&text::decode(&bytes).map_err(Error::invalid)?)?;
        let file = std::path::absolute(path)?;
        config.paths().for_each(|named| *named = resolve_path(named, &file));
        Ok(config)
    };
    load().map_err(|error| error.context(format!("cannot use the config file {}", path.display())))
}

/// Expands `~`, and takes a relative path from the config file's folder, not the working folder.
fn resolve_path(named: &Path, file: &Path) -> PathBuf {
    match (named.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => file.parent().unwrap_or(file).join(named),
    }
}

/// toml's own report quotes the line, which may hold the broker's password.
fn parse(source: &str) -> Result<Config> {
    toml::from_str(source).map_err(|error| {
        let before = source.bytes().take(error.span().map_or(0, |span| span.start));
        let line = 1 + before.filter(|byte| *byte == b'\n').count();
        Error::Invalid(format!("line {line}: {}", explain(error.message())))
    })
}

fn explain(message: &str) -> String {
    if message.contains("://") || message.contains('@') {
        return "a URL does not belong here; write it as url = \"amqp://…\"".into();
    }
    let mut names = message.split('`').skip(1).step_by(2);
    match names.next().filter(|_| message.starts_with("unknown field")) {
        Some(unknown) => {
            let mut advice = text::suggestion(unknown, names.clone());
            if advice.is_empty() {
                advice = format!("; this table takes {}", names.collect::<Vec<_>>().join(", "));
            }
            format!("there is no setting {}{advice}", text::quoted(unknown))
        }
        None => message.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn complaint(source: &str) -> String {
        parse(source).map(drop).unwrap_err().to_string()
    }

    #[test]
    fn a_mistyped_key_gets_its_line_and_the_nearest_name() {
        assert_eq!(
            complaint("namespace = 'a'\n[worker]\nconcurency = 2"),
            r#"line 3: there is no setting "concurency" (did you mean "concurrency"?)"#
        );
        assert!(complaint("[tls]\nverify = false").ends_with("this table takes ca, cert, key"));
    }

    #[test]
    fn no_complaint_holds_the_password() {
        for key in ["url", "ulr", "tls", "history_age", "log_format", "worker.name", "worker.pools"]
        {
            for value in ["URL", "'URL", "['URL', 1]", "{ a = 'URL' }", "'URL' x"] {
                let source = format!("{key} = {}", value.replace("URL", "amqp://u:hunter2@h"));
                assert!(!complaint(&source).contains("hunter2"), "{source}");
            }
        }
        assert!(!complaint("history_age = 'amqp://u:hunter2@h'").contains("hunter2"));
    }

    #[test]
    fn sizes_and_durations_take_units_or_a_bare_number() {
        let source =
            "[worker]\noutput_cap = '1GiB'\nresult_bytes = 9\nkill_grace = 2\npool_hold = '1m'";
        let worker = parse(source).unwrap().worker.unwrap();
        assert_eq!((worker.output_cap, worker.result_bytes), (Some(1 << 30), Some(9)));
        assert_eq!(
            [worker.kill_grace, worker.pool_hold],
            [2, 60].map(|s| Some(Duration::from_secs(s)))
        );
    }
}
