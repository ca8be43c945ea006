//! `hostq copy`.

use anyhow::Result;
use hostq_producer::{Job, Placement, Source};
use hostq_shared::{JobExt, files::mode, spec::JobSpec};

use super::run::{Sending, Waits};
use crate::{exit::Exit, job_options::TransferOptions, settings::Settings};

const EXAMPLES: &str = "\
Examples:
  hostq copy 'web*' app.conf /etc/app.conf --mode 640 --owner root:app
  hostq copy all release.tar.gz /opt/app/        into that folder, which is made if need be
  hostq copy 'web*' site /var/www                makes /var/www/site
  hostq copy 'web*' site/ /var/www               what is in site goes into /var/www
  hostq copy 'web*' app.conf /etc/app.conf --serial 1 --until 'app --check'

Each file arrives whole or not at all. A host that has it already reports no change.";

/// Copy a file or a folder to hosts
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Names, globs, label=value terms, &narrowings and !exclusions, with commas between; or all
    target: String,
    /// A file or a folder here; with / at its end, what is in the folder
    src: String,
    /// The path on each host; if it is a folder or ends in /, SRC goes under it
    dest: String,
    /// The files' mode, like 640 or u=rw,g+r, or preserve; by default an existing file keeps its own
    #[arg(long, value_name = "M", value_parser = checked_mode, allow_hyphen_values = true)]
    mode: Option<String>,
    /// The owner, as USER, USER:GROUP or :GROUP; by default an existing file keeps its own
    #[arg(long, value_name = "U", value_parser = owner_and_group)]
    owner: Option<(Option<String>, Option<String>)>,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    options: TransferOptions,
    #[command(flatten)]
    waits: Waits,
}

fn checked_mode(typed: &str) -> Result<String, &'static str> {
    // Ansible takes `a`, or 77777, for a mode. From a person, those are mistakes.
    let is_number = typed.len() <= 5 && u32::from_str_radix(typed, 8).is_ok_and(|it| it <= 0o7777);
    let is_symbolic = typed.split(',').all(|clause| clause.contains(['+', '-', '=']))
        && mode::apply(typed, 0, false).is_some();
    match is_number || is_symbolic || typed == Placement::PRESERVE {
        true => Ok(typed.into()),
        false => Err("write it like 640 or u=rw,g+r, or as preserve"),
    }
}

fn owner_and_group(typed: &str) -> Result<(Option<String>, Option<String>), &'static str> {
    let (owner, group) = typed.split_once(':').unwrap_or((typed, ""));
    match [owner, group].map(|name| (!name.is_empty()).then(|| name.to_owned())) {
        [None, None] => Err("it names nobody; was a variable unset?"),
        [owner, group] => Ok((owner, group)),
    }
}

pub async fn main(args: Args, settings: &Settings) -> Result<Exit> {
    let Args { target, src, dest, mode, owner, sending, options, waits } = args;
    let describe = || -> Result<JobSpec> {
        // A mistyped path shows before anything connects, and in a dry run too.
        std::fs::metadata(&src)
            .map_err(|why| anyhow::anyhow!(hostq_system::tree::cannot_read(src.as_ref(), why)))?;
        let mut to = Placement::at(dest);
        to.directory_mode = mode.clone().filter(|mode| mode == Placement::PRESERVE);
        (to.mode, to.inherit_mode) = (mode, true);
        (to.owner, to.group) = owner.unwrap_or_default();
        let job = Job::copy(target, Source::path(src), to);
        Ok(waits.add_to(options.add_to(job.spec().clone())?))
    };
    sending.send(describe(), settings).await
}
