//! A job's report: folded on a terminal, plain lines elsewhere, or one line of JSON.

use std::{collections::HashSet, io};

use hostq_producer::{JobId, JobStatus, State, TaskStatus, Watch};
use hostq_shared::WatchExt;
use hostq_shared::{fold::took, text::in_words};
use jiff::{Timestamp, tz::TimeZone};
use nix::sys::stat::{SFlag, fstat};

use super::{
    folded::Folded,
    hint,
    progress::Progress,
    safe::one_line,
    stderr::note,
    stdout::{Stdout, StdoutError},
    tally::Tally,
    task,
};
use crate::exit::Exit;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Json,
    Folded,
    Plain,
}

/// Shows one job, from its first change to its final report.
pub struct JobView {
    out: Stdout,
    form: Form,
    progress: Option<Progress>,
    /// The tasks whose plain lines have been printed.
    printed: HashSet<u32>,
    waits_told: HashSet<String>,
    wants_bash: bool,
    shows_durations: bool,
}

impl JobView {
    pub fn new(json: bool) -> Self {
        let out = Stdout::open();
        let form = match () {
            () if json => Form::Json,
            () if out.is_terminal() => Form::Folded,
            () => Form::Plain,
        };
        // What goes down a pipe may come out on the terminal, in the middle of the progress.
        let has_the_screen = form != Form::Plain || stdout_is_a_file();
        let progress = has_the_screen.then(|| Progress::open(form == Form::Folded)).flatten();
        let (printed, waits_told) = Default::default();
        Self { out, form, progress, printed, waits_told, wants_bash: false, shows_durations: false }
    }

    /// Says what the job runs and who sent it. The report will say how long each task took.
    pub fn with_details(mut self, status: &JobStatus) -> Result<Self, StdoutError> {
        self.shows_durations = true;
        let local =
            |time: Timestamp| time.to_zoned(TimeZone::system()).strftime("%F %T %Z").to_string();
        let details = [
            ("work", status.work.clone()),
            ("target", status.target.clone()),
            ("tags", Some(super::pairs(&status.tags)).filter(|tags| !tags.is_empty())),
            ("submitted", status.submitted_at.map(local)),
            ("by", status.signer.as_ref().map(ToString::to_string)),
            ("approved by", status.approved_by.as_ref().map(ToString::to_string)),
            ("retry of", status.retry_of.map(|job| job.to_string())),
            ("step of", status.step_of.map(|play| play.to_string())),
        ];
        for (what, text) in details.into_iter().filter(|_| self.form != Form::Json) {
            // The mark keeps these apart from the tasks' lines, which begin with a host's name.
            let line = |text: String| {
                format!("{} {:10} {}", task::REMARK, format!("{what}:"), one_line(&text))
            };
            text.map(line).iter().try_for_each(|line| self.out.line(line))?;
        }
        Ok(self)
    }

    /// Shows a change in one task.
    pub fn change(&mut self, task: &TaskStatus) -> Result<(), StdoutError> {
        self.wants_bash = self.wants_bash || hint::wants_bash(task);
        self.progress.iter_mut().for_each(|progress| progress.take(task));
        if self.form == Form::Plain && task.state.is_final() {
            self.printed.insert(task.task);
            task::print_plain(&mut self.out, task)?;
        }
        Ok(())
    }

    /// Shows why unfinished tasks wait. With no progress display, each cause is told once.
    pub fn waits(&mut self, status: &JobStatus) {
        let unfinished = status.tasks.iter().filter(|task| !task.state.is_final());
        if let Some(progress) = &mut self.progress {
            return unfinished.for_each(|task| progress.take(task));
        }
        let hindered = unfinished.filter(|task| {
            task.reason.is_some() || (task.online == Some(false) && task.state != State::Held)
        });
        let headings = Folded::of(hindered);
        for heading in headings.groups().iter().filter_map(|group| group.lines().next()) {
            let heading = console::strip_ansi_codes(&heading).into_owned();
            if self.waits_told.insert(heading.clone()) {
                note(format_args!("waiting: {heading}"));
            }
        }
    }

    /// Passes on the lines so far, without waiting for their reader.
    pub fn flush(&mut self) -> Result<(), StdoutError> {
        self.out.send()
    }

    pub fn draw(&self, watch: &Watch) {
        self.progress.iter().for_each(|progress| progress.draw(&Tally::of_watch(watch)));
    }

    /// Ends the report of a job whose every result has passed through [`Self::change`].
    pub fn finish(self, watch: &Watch) -> Result<Exit, StdoutError> {
        match (self.form, watch.record()) {
            // Spares a copy of what may be millions of rows.
            (Form::Plain, Some(record)) => {
                self.conclude(watch.id(), record.name.as_deref(), &Tally::of_watch(watch), true)
            }
            _ => self.report(&watch.snapshot()),
        }
    }

    /// Prints whatever of the job has not been printed, and gives its exit code.
    pub fn report(mut self, status: &JobStatus) -> Result<Exit, StdoutError> {
        self.progress = None;
        self.wants_bash = self.wants_bash || status.tasks.iter().any(hint::wants_bash);
        match self.form {
            Form::Json => self.out.json(status)?,
            Form::Folded => {
                let tasks = &status.tasks;
                let folded = if self.shows_durations {
                    Folded::with_durations(tasks)
                } else {
                    Folded::of(tasks)
                };
                folded.lines().try_for_each(|line| self.out.line(&line))?
            }
            Form::Plain => {
                for task in status.tasks.iter().filter(|task| !self.printed.contains(&task.task)) {
                    task::print_plain(&mut self.out, task)?;
                    if let Some(took) = took(task).filter(|_| self.shows_durations) {
                        let (label, took) = (task::label(task), in_words(took));
                        self.out.line(&format!("{label} {} took {took}", task::REMARK))?;
                    }
                }
            }
        }
        let tally = Tally::of_tasks(&status.tasks);
        let exit = self.conclude(status.job, status.name.as_deref(), &tally, status.finished)?;
        status.note.iter().for_each(note);
        Ok(exit)
    }

    fn conclude(
        mut self,
        job: JobId,
        name: Option<&str>,
        tally: &Tally,
        finished: bool,
    ) -> Result<Exit, StdoutError> {
        self.progress = None;
        if self.form != Form::Json {
            let name = name.map(|name| format!(" ({})", one_line(name))).unwrap_or_default();
            let verdict = if finished { "" } else { " is not finished" };
            self.out.line(&format!("job {job}{name}{verdict}: {}", tally.coloured()))?;
        }
        self.out.send()?;
        if self.wants_bash {
            note(hint::ABOUT_BASH);
        }
        Ok(match tally.0.get(&State::Succeeded) {
            _ if !finished => Exit::UNFINISHED,
            Some(succeeded) if *succeeded == tally.total() => Exit::SUCCESS,
            _ => Exit::FAILED,
        })
    }
}

fn stdout_is_a_file() -> bool {
    let kind =
        fstat(io::stdout()).map(|stat| SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT);
    kind.is_ok_and(|kind| kind != SFlag::S_IFIFO && kind != SFlag::S_IFSOCK)
}
