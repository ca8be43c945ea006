//! Tokens, and the sessions that they have opened.

use hostq_shared::wire;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ServerStore;
use crate::{
    database::{Row, values},
    error::Result,
};

/// What a token may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Read everything, and change nothing.
    Viewer,
    /// Also whatever the server's key may do.
    Operator,
}

impl Role {
    /// Its name, as `--role` takes it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
        }
    }
}

/// A token, without its secret. It serializes as the lines of `hostq token list --json`.
#[derive(Debug, Clone, Serialize)]
pub struct Token {
    /// Whose it is.
    pub name: String,
    /// The SHA-256 of its secret.
    #[serde(skip)]
    pub hash: String,
    /// What it may do.
    pub role: Role,
    /// When it was made.
    #[serde(serialize_with = "wire::sortable_time")]
    pub created_at: Timestamp,
}

const SELECT: &str = "SELECT name, tokens.hash, role, created_at FROM tokens";

fn token(mut row: Row) -> Result<Token> {
    Ok(Token {
        name: row.text()?,
        hash: row.text()?,
        role: row.parsed()?,
        created_at: row.parsed()?,
    })
}

impl ServerStore {
    /// Says whether it was added, which it is not if the name is taken.
    pub fn add_token(&mut self, name: &str, hash: &str, role: Role) -> Result<bool> {
        let insert =
            "INSERT INTO tokens VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING 1";
        let row = values![name, hash, role.as_str(), wire::now()];
        self.write(|db| Ok(!db.query(insert, row.clone())?.is_empty()))
    }

    /// Removes a token and its sessions, and says whether there was one.
    pub fn remove_token(&mut self, name: &str) -> Result<bool> {
        self.write(|db| {
            let delete = "DELETE FROM tokens WHERE name = $1 RETURNING hash";
            let Some(mut row) = db.query(delete, values![name])?.pop() else { return Ok(false) };
            db.execute("DELETE FROM sessions WHERE token = $1", values![row.text()?]).map(|()| true)
        })
    }

    /// Every token, by name.
    pub fn tokens(&mut self) -> Result<Vec<Token>> {
        let select = format!("{SELECT} ORDER BY name");
        self.read(|db| db.query(&select, Vec::new())?.into_iter().map(token).collect())
    }

    /// Opens a session for `token`.
    pub fn add_session(&mut self, hash: &str, token: &Token, until: Timestamp) -> Result<()> {
        let insert = "INSERT INTO sessions VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.write(|db| db.execute(insert, values![hash, &*token.hash, until]))
    }

    /// Ends a session.
    pub fn remove_session(&mut self, hash: &str) -> Result<()> {
        self.write(|db| db.execute("DELETE FROM sessions WHERE hash = $1", values![hash]))
    }

    /// The token that opened a session, while both last.
    pub fn token_of_session(&mut self, hash: &str) -> Result<Option<Token>> {
        let select = format!(
            "{SELECT}, sessions WHERE sessions.hash = $1 AND expires_at > $2 AND token = tokens.hash"
        );
        self.read(|db| db.query(&select, values![hash, wire::now()])?.pop().map(token).transpose())
    }
}
