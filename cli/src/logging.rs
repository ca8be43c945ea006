//! Log lines on stderr.

use std::io;

use hostq_admin::settings::LogFormat;
use tracing::{Level, Metadata};
use tracing_subscriber::{EnvFilter, Layer, filter::filter_fn, fmt, layer::SubscriberExt};

use crate::show;

/// Logs at `level`, unless `RUST_LOG` says otherwise.
pub fn start(format: LogFormat, level: Level) {
    let asked = std::env::var("RUST_LOG").ok().filter(|asked| !asked.is_empty());
    let asked = asked.unwrap_or(format!("hostq={level}"));
    // Whichever lines were asked for, the count of those that were dropped belongs among them.
    let wanted = EnvFilter::builder().parse_lossy(format!("{asked},hostq::show::queue=warn"));
    let layer = fmt::layer().with_ansi(false).with_writer(move || SafeLines(format));
    let layer = match format {
        LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        // Someone is watching a short verb, and knows what time it is.
        LogFormat::Text if level == Level::WARN => layer.with_target(false).without_time().boxed(),
        LogFormat::Text => layer.with_target(false).boxed(),
    };
    let logger = tracing_subscriber::registry().with(layer).with(wanted);
    let _ = tracing::subscriber::set_global_default(logger.with(filter_fn(keeps_secrets)));
}

/// Below their warnings, lapin and its dependencies print whole frames, with the password and
/// the bodies in them.
fn keeps_secrets(about: &Metadata<'_>) -> bool {
    about.target().starts_with("hostq") || (about.is_event() && *about.level() <= Level::WARN)
}

/// Gets each event in one write, and keeps it to one harmless line.
struct SafeLines(LogFormat);

impl io::Write for SafeLines {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event);
        let line = match self.0 {
            LogFormat::Text => show::one_line(text.trim()),
            LogFormat::Json => show::safe_json(text.trim()),
        };
        show::write_log(&format!("{line}\n"));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
