//! A play's events, laid out as Ansible's users expect them.

use std::cell::Cell;

use anyhow::Result;
use console::Style;
use hostq_playbook::{Event, ListedPlay, Recap, Report, Status};
use hostq_shared::text::{printable, shortened, some_of};
use serde_json::Value;

use super::{safe::one_line, stderr::note, stdout::Stdout};

const WIDTH: usize = 79;
const LONGEST_ITEM: usize = 200;
const LONGEST_FIELD: usize = 16 << 10;
/// What a failure's report leaves out, unless asked: it is implied, or said elsewhere.
const NOISE: [&str; 13] = [
    "failed",
    "changed",
    "unreachable",
    "stdout_lines",
    "stderr_lines",
    "start",
    "end",
    "delta",
    "ansible_loop_var",
    "ansible_index_var",
    "ansible_loop",
    "evaluated_to",
    "ansible_job_id",
];

pub struct PlayOutput {
    json: bool,
    verbose: bool,
    started: Cell<bool>,
    resumed: Cell<bool>,
    stopped: Cell<bool>,
}

impl PlayOutput {
    pub fn new(json: bool, verbose: bool) -> Self {
        let (started, resumed, stopped) = Default::default();
        Self { json, verbose, started, resumed, stopped }
    }

    pub fn has_started(&self) -> bool {
        self.started.get()
    }

    pub fn finish(&self) -> Result<()> {
        Ok(Stdout::open().flush()?)
    }

    pub fn show(&self, event: &Event) {
        match event {
            Event::Start { play, resumed } => {
                self.started.set(true);
                self.resumed.set(*resumed);
                note(format_args!("{}play {play}", if *resumed { "resuming " } else { "" }));
            }
            Event::Stop { .. } => self.stopped.set(true),
            Event::Warning { message } => note(format_args!("warning: {message}")),
            Event::Waiting { hosts, reason } if hosts.is_empty() => note(reason),
            Event::Waiting { hosts, reason } => {
                note(format_args!("waiting for {}: {reason}", some_of(hosts)))
            }
            _ => {}
        }
        let mut out = Stdout::open();
        let printed = match self.json {
            true => out.json(event),
            false => self.text(event).map_or(Ok(()), |text| out.line(&text)),
        };
        // A reader that goes away must not stop a play halfway, so `finish` reports the failure.
        let _ = printed.and_then(|()| out.send());
    }

    /// Says how the play ended, and how to run it again where it failed.
    pub fn conclude(&self, recap: &Recap) {
        let Recap { play, state, reason: Some(reason), limit, .. } = recap else { return };
        note(format_args!("play {play} {state}: {}", one_line(reason)));
        let Some(limit) = limit else { return };
        let instead = if self.resumed.get() { " and no --resume" } else { "" };
        let caution = match self.stopped.get() {
            true => "; the play stopped early, so other hosts may have steps left too",
            false => "",
        };
        note(format_args!(
            "the same command with `--limit {limit}`{instead} runs it on the hosts that failed{caution}"
        ));
    }

    fn text(&self, event: &Event) -> Option<String> {
        let painted = |style: Style, line: String| style.apply_to(one_line(&line)).to_string();
        Some(match event {
            Event::Play { name, hosts } if hosts.is_empty() => {
                banner("PLAY", name) + "\nskipping: no hosts matched"
            }
            Event::Play { name, .. } => banner("PLAY", name),
            Event::Task { name, handler } => {
                banner(if *handler { "RUNNING HANDLER" } else { "TASK" }, name)
            }
            Event::Result(report) => self.result(report)?,
            Event::Retry { host, task, retries_left } => painted(
                Style::new().dim(),
                format!("FAILED - RETRYING: [{host}]: {task} ({retries_left} retries left)."),
            ),
            Event::Include { file, hosts, item } => painted(
                Style::new().cyan(),
                format!("included: {file} for {}{}", some_of(hosts), label(item)),
            ),
            Event::HandlerNotRun { handler, hosts } => {
                format!(
                    "\n{}",
                    painted(
                        Style::new().yellow(),
                        format!("HANDLER NOT RUN [{handler}] on {}", hosts.join(", "))
                    )
                )
            }
            Event::Stop { reason } => {
                format!("\n{}", painted(Style::new().red(), format!("STOPPING: {reason}")))
            }
            Event::Recap(recap) => table(recap),
            Event::Start { .. } | Event::Warning { .. } | Event::Waiting { .. } => return None,
        })
    }

    fn result(&self, report: &Report) -> Option<String> {
        let ignoring =
            report.ignored.then(|| Style::new().cyan().apply_to("...ignoring").to_string());
        if report.summary {
            return ignoring;
        }
        let (word, verdict, style) = match (report.status, &report.item) {
            (Status::Ok, _) => ("ok", "", Style::new().green()),
            (Status::Changed, _) => ("changed", "", Style::new().yellow()),
            (Status::Skipped, _) => ("skipping", "", Style::new().cyan()),
            (Status::Failed, Some(_)) => ("failed", "", Style::new().red()),
            (Status::Failed, None) => ("fatal", ": FAILED!", Style::new().red()),
            (Status::Unreachable, _) => ("fatal", ": UNREACHABLE!", Style::new().red().bright()),
        };
        let delegate =
            report.delegate.as_ref().map(|delegate| format!(" -> {delegate}")).unwrap_or_default();
        let headline =
            format!("{word}: [{}{delegate}]{verdict}{}", report.host, label(&report.item));
        let mut text = one_line(&headline).into_owned();
        let went_wrong = matches!(report.status, Status::Failed | Status::Unreachable);
        if went_wrong || report.speaks || self.verbose {
            text += &self.details(report);
        }
        if report.out_of_retries {
            let tries =
                report.result.get("attempts").and_then(Value::as_u64).unwrap_or_default() + 1;
            text += &format!("\n    gave up: `until` was still false after {tries} tries");
        }
        let diff: String =
            report.diff.iter().flat_map(|diff| diff.lines()).map(diff_line).collect();
        let ignoring = ignoring.filter(|_| report.item.is_none()).map(|line| format!("\n{line}"));
        Some(format!("{diff}{}{}", style.apply_to(text), ignoring.unwrap_or_default()))
    }

    /// A field a line, indented so that no host's output can pass for a result.
    fn details(&self, report: &Report) -> String {
        let item_name = report.result.get("ansible_loop_var").and_then(Value::as_str);
        let is_shown = |(name, value): &(&String, &Value)| {
            let is_empty = !report.speaks && (value.is_null() || *value == "");
            let is_noise = NOISE.contains(&name.as_str())
                || (item_name == Some(name) && !is_only_variable(report));
            self.verbose || !(is_empty || is_noise)
        };
        let mut fields: Vec<_> = report.result.iter().filter(is_shown).collect();
        fields.sort_by_key(|(name, _)| *name != "msg");
        let job = report.job.map(|job| ("job".to_owned(), Value::from(job.to_string())));
        let line = |(name, value): (&String, &Value)| {
            let text = match value {
                Value::String(text) => text.trim_end().to_owned(),
                _ if value.to_string().len() <= WIDTH => value.to_string(),
                _ => format!("{value:#}"),
            };
            let text = shortened(
                &text,
                if self.verbose || report.speaks { usize::MAX } else { LONGEST_FIELD },
            );
            format!("\n    {}: {}", one_line(name), printable(&text).replace('\n', "\n        "))
        };
        fields.into_iter().chain(job.iter().map(|(name, value)| (name, value))).map(line).collect()
    }
}

/// Indented unless it begins as a diff's lines do, so that no host's text can pass for a result.
fn diff_line(line: &str) -> String {
    let (style, indent) = match line.chars().next() {
        Some('+') => (Style::new().green(), ""),
        Some('-') => (Style::new().red(), ""),
        Some('@') => (Style::new().cyan(), ""),
        Some(' ' | '\\') => (Style::new(), ""),
        _ => (Style::new(), "    "),
    };
    format!("{indent}{}\n", style.apply_to(printable(line)))
}

/// What `--list-hosts` and `--list-tasks` print.
pub fn outline(plays: &[ListedPlay], with_tasks: bool, json: bool) -> Result<()> {
    let mut out = Stdout::open();
    for (number, play) in (1..).zip(plays) {
        if json {
            out.json(play)?;
            continue;
        }
        let mut lines = vec![format!("play #{number} ({}): {}", play.pattern, play.name)];
        if let Some(hosts) = &play.hosts {
            lines.push(format!("  hosts ({}):", hosts.len()));
            lines.extend(hosts.iter().map(|host| format!("    {host}")));
        }
        if with_tasks {
            lines.push("  tasks:".into());
            lines.extend(
                play.tasks
                    .iter()
                    .map(|task| format!("    {}  TAGS: [{}]", task.name, task.tags.join(", "))),
            );
        }
        lines.iter().try_for_each(|line| out.line(&one_line(line)))?;
    }
    Ok(out.flush()?)
}

/// `debug: var=item` has nothing else to show.
fn is_only_variable(report: &Report) -> bool {
    let item_name = report.result.get("ansible_loop_var").and_then(Value::as_str);
    report.speaks
        && report
            .result
            .keys()
            .all(|name| NOISE.contains(&name.as_str()) || item_name == Some(name))
}

fn banner(kind: &str, name: &str) -> String {
    format!("\n{:*<WIDTH$}***", format!("{kind} [{}] ", one_line(name.trim())))
}

fn label(item: &Option<Value>) -> String {
    let text = item.as_ref().map(|item| item.as_str().map_or_else(|| item.to_string(), Into::into));
    text.map(|text| format!(" => (item={})", shortened(&text, LONGEST_ITEM))).unwrap_or_default()
}

fn table(recap: &Recap) -> String {
    let mut text = format!("\n{:*<WIDTH$}***", "PLAY RECAP ");
    for (host, tally) in &recap.hosts {
        let style = match tally {
            _ if tally.failed + tally.unreachable > 0 => Style::new().red(),
            _ if tally.changed > 0 => Style::new().yellow(),
            _ => Style::new().green(),
        };
        let counts = [
            ("ok", tally.ok),
            ("changed", tally.changed),
            ("unreachable", tally.unreachable),
            ("failed", tally.failed),
            ("skipped", tally.skipped),
            ("rescued", tally.rescued),
            ("ignored", tally.ignored),
        ];
        let counts = counts.map(|(name, count)| format!("{name}={count:<4}")).join(" ");
        text += &format!(
            "\n{} : {}",
            style.apply_to(format!("{:26}", one_line(host))),
            counts.trim_end()
        );
    }
    for (number, (host, stats)) in recap.stats.iter().enumerate() {
        text.extend((number == 0).then(|| format!("\n\n{:*<WIDTH$}***", "CUSTOM STATS ")));
        text += &format!("\n{}", one_line(&format!("{host:26} = {}", Value::from(stats.clone()))));
    }
    text
}
