//! `hostq token`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hostq_server::{Role, Token, Tokens};
use hostq_shared::text::quoted;

use crate::{
    exit::Exit,
    settings::Settings,
    show::{self, Stdout},
};

const EXAMPLES: &str = "\
Examples:
  hostq token add alice --role operator --db results.db
  hostq token list --db results.db
  hostq token remove alice --db results.db";

/// Make, list or remove the tokens that `hostq serve` accepts
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The server's store: a SQLite file, or a postgres:// URL
    #[arg(long, global = true, value_name = "FILE|URL")]
    db: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token, and print it this once
    #[command(after_help = "Examples:\n  hostq token add alice --role operator --db results.db")]
    Add {
        /// Whose it is; jobs name it as their submitter
        name: String,
        /// A viewer only reads; an operator can do what the server's key may
        #[arg(long, value_parser = role())]
        role: Role,
    },
    /// List the tokens' names and roles
    #[command(after_help = "Examples:\n  hostq token list --db results.db")]
    List {
        /// Print one line of JSON for each token
        #[arg(long)]
        json: bool,
    },
    /// Remove a token, and end its sessions at once
    #[command(after_help = "Examples:\n  hostq token remove alice --db results.db")]
    Remove {
        /// The token's name
        name: String,
    },
}

fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new([Role::Viewer, Role::Operator].map(Role::as_str))
        .map(|name| if name == Role::Operator.as_str() { Role::Operator } else { Role::Viewer })
}

pub async fn main(Args { action, db }: Args, settings: &Settings) -> Result<Exit> {
    let db = db.or_else(|| settings.server.db.clone());
    let db = db.context("name the store with --db, or as db in the [server] table")?;
    let (tokens, mut out) = (Tokens::new(settings.broker()?, &db)?, Stdout::open());
    match action {
        Action::Add { name, role } => out.line(&tokens.add(name, role).await?)?,
        Action::List { json: true } => {
            tokens.list().await?.iter().try_for_each(|it| out.json(it))?
        }
        Action::List { json: false } => {
            let row = |token: Token| {
                [token.name, token.role.as_str().into(), show::minute(token.created_at)]
            };
            show::table(
                &mut out,
                ["TOKEN", "ROLE", "MADE"],
                tokens.list().await?.into_iter().map(row),
            )?;
        }
        Action::Remove { name } => match tokens.remove(name.clone()).await? {
            true => out.line(&format!("removed the token {name}, and ended its sessions"))?,
            false => {
                return Err(Exit::NOT_FOUND.because(format!("there is no token {}", quoted(&name))));
            }
        },
    }
    out.flush()?;
    Ok(Exit::SUCCESS)
}
