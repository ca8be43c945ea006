//! Names that become queue names and routing keys, checked once at the edge.

use std::{fmt, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text;

/// A host, pool or namespace name that hostq cannot use.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{shown} is not a valid {what} name: use 1 to {longest} letters, digits, '.', '-' or '_'")]
pub struct NameError {
    shown: String,
    what: &'static str,
    longest: usize,
}

fn check(name: &str, what: &'static str, longest: usize) -> Result<Arc<str>, NameError> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    if (1..=longest).contains(&name.len()) && name.bytes().all(allowed) {
        Ok(name.to_ascii_lowercase().into())
    } else {
        Err(NameError { shown: text::quoted(name), what, longest })
    }
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $longest:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            /// The name, in lower case.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = NameError;

            fn from_str(name: &str) -> Result<Self, NameError> {
                check(name, $what, $longest).map(Self)
            }
        }

        impl TryFrom<String> for $name {
            type Error = NameError;

            fn try_from(name: String) -> Result<Self, NameError> {
                name.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }
    };
}

// Together the lengths keep the longest queue name, a journal's lock, within AMQP's 255 bytes.
name!(
    /// A host's name: letters, digits, `.`, `-` and `_`, compared without case.
    HostName, "host", 150
);
name!(
    /// A pool's name: letters, digits, `.`, `-` and `_`, compared without case.
    PoolName, "pool", 150
);
name!(
    /// The prefix of every exchange and queue of one hostq installation.
    Namespace, "namespace", 64
);

impl HostName {
    /// The name under which a submitter's own temporary worker answers.
    pub fn localhost() -> Self {
        Self("localhost".into())
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self("hostq".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_compare_without_case() {
        assert_eq!("Web1.EXAMPLE".parse::<HostName>().unwrap().as_str(), "web1.example");
    }

    #[test]
    fn a_name_cannot_hold_a_routing_wildcard_or_outgrow_a_queue_name() {
        for bad in ["", "web*", "a.#", "a b", "wéb", "a:b", &"x".repeat(151)] {
            assert!(bad.parse::<HostName>().is_err(), "{bad}");
        }
    }
}
