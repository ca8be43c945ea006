//! Making, listing and removing tokens, for `hostq token`.

use std::path::Path;

use hostq_collector::Collector;
use hostq_link::{Broker, BrokerSettings};
use hostq_shared::{digest, text::quoted};
use hostq_store::{Role, ServerStore, Token};

use super::new_secret;
use crate::{Error, stores::Stores};

const LONGEST_NAME: usize = 64;
/// Lets a scanner of leaked secrets recognise a token.
const PREFIX: &str = "hostq_";

/// The tokens of one store. A running server sees every change at once.
pub struct Tokens(Stores);

impl Tokens {
    /// `broker` only gives the namespace.
    pub fn new(broker: Broker, store: &Path) -> Result<Self, Error> {
        let namespace = broker.names().clone();
        Ok(Self(Stores::new(Collector::new(broker, store)?.store(), &namespace)))
    }

    /// Makes a token, and the store if need be. It gives the secret, which nothing else keeps.
    pub async fn add(&self, name: String, role: Role) -> Result<String, Error> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(is_plain) {
            return Err(Error::Invalid(format!(
                "{} is not a token's name, which is up to {LONGEST_NAME} letters, digits and ._-@",
                quoted(&name)
            )));
        }
        self.0.prepare(false).await?;
        let secret = format!("{PREFIX}{}", new_secret().map_err(Error::invalid)?);
        let taken = format!("there is a token {name} already; `hostq token remove` removes it");
        let hash = digest(secret.as_bytes());
        let is_added = self.0.run(move |store| store.add_token(&name, &hash, role)).await?;
        is_added.then_some(secret).ok_or(Error::Invalid(taken))
    }

    /// Removes a token and ends its sessions. It says whether there was one.
    pub async fn remove(&self, name: String) -> Result<bool, Error> {
        Ok(self.0.run(move |store| store.remove_token(&name)).await?)
    }

    /// Every token, by name.
    pub async fn list(&self) -> Result<Vec<Token>, Error> {
        Ok(self.0.run(ServerStore::tokens).await?)
    }
}
