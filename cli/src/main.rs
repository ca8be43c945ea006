//! The `hostq` command: arguments and presentation. The work is done by the libraries.

mod dry_run;
mod exit;
mod failure;
mod filters;
mod follow;
mod input;
mod interrupt;
mod job_options;
mod logging;
mod lookup;
mod module_args;
mod picking;
mod retry_many;
mod settings;
mod show;
mod submit;
mod units;
mod verbs;
mod waits;
mod with;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use hostq_shared::text::printable;

use crate::exit::Exit;

const AFTER_HELP: &str = "\
Examples:
  hostq sandbox                                      try it on a private broker
  hostq run all -- uptime                            run on every host, and wait
  job=$(hostq run 'web*' -d -- apt-get -y upgrade)   fire, and leave
  hostq wait $job                                    later, from any machine

Exit codes:
  0  every task succeeded                  4  no such job, or no host matches
  1  finished, and some task did not       5  the broker is unreachable or refuses
  2  bad arguments, file or ID             6  the job is older than anything kept
  3  not finished";

/// Fire a job at many hosts, leave, and collect the results later
#[derive(Parser)]
#[command(name = "hostq", version, after_help = AFTER_HELP, max_term_width = 100)]
struct CommandLine {
    #[command(subcommand)]
    verb: verbs::Verb,
    #[command(flatten)]
    flags: settings::Flags,
}

fn main() -> ExitCode {
    let exit = match CommandLine::try_parse() {
        Ok(line) => line
            .verb
            .run(line.flags.into(), CommandLine::command)
            .unwrap_or_else(|error| failure::report(&error)),
        // clap would echo a mistyped argument with its control characters.
        Err(mistake) if mistake.use_stderr() => {
            show::write_stderr(&printable(&show::without_passwords(&mistake.render().to_string())));
            Exit::BAD_INPUT
        }
        Err(help) => help.exit(),
    };
    show::flush_stderr();
    exit.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_verb_has_examples_in_its_help() {
        CommandLine::command().debug_assert();
        for verb in CommandLine::command().get_subcommands().filter(|verb| !verb.is_hide_set()) {
            let help = verb.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains(&format!("hostq {}", verb.get_name())), "{}", verb.get_name());
        }
    }
}
