//! The job ID, and what to tell someone whose text is not one.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::{Builder, Uuid};

use crate::text;

/// One job's ID, for all its hosts: a UUIDv7, whose time tells readers where to look.
///
/// Parsing forgives upper case, missing hyphens, quotes and surrounding white space.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct JobId(Uuid);

/// Text that is not the ID of a job, or of a task.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{shown} is not a {what} ID: {why}")]
pub struct JobIdError {
    shown: String,
    what: &'static str,
    why: String,
}

impl JobIdError {
    pub(crate) fn of_task(typed: &str, why: &str) -> Self {
        Self { shown: text::quoted(typed), what: "task", why: why.into() }
    }
}

impl JobId {
    /// A new ID, for the present moment.
    pub fn generate() -> Self {
        Self(Uuid::now_v7())
    }

    /// When the ID was made, by its maker's clock.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_millisecond(self.milliseconds() as i64).unwrap_or(Timestamp::MAX)
    }

    pub(crate) fn without_wrapping(typed: &str) -> &str {
        typed.trim_matches(|c: char| c.is_whitespace() || "\"'\u{feff}".contains(c))
    }

    fn milliseconds(&self) -> u64 {
        (self.0.as_u128() >> 80) as u64
    }
}

/// Another ID of the same moment as `id`, always the same one for the same `key`.
pub fn derive_id(id: JobId, key: &str) -> JobId {
    let hash = Sha256::new().chain_update(id.0).chain_update(key).finalize();
    let random = std::array::from_fn(|index| hash[index]);
    JobId(Builder::from_unix_timestamp_millis(id.milliseconds(), &random).into_uuid())
}

/// The ID of this moment, with these in place of its random bytes.
pub fn id_at(time: Timestamp, random: &[u8; 32]) -> JobId {
    let (milliseconds, random) =
        (time.as_millisecond().unsigned_abs(), std::array::from_fn(|at| random[at]));
    JobId(Builder::from_unix_timestamp_millis(milliseconds, &random).into_uuid())
}

impl FromStr for JobId {
    type Err = JobIdError;

    fn from_str(typed: &str) -> Result<Self, JobIdError> {
        let bare = Self::without_wrapping(typed);
        let why = match Uuid::try_parse(bare) {
            Ok(uuid) if uuid.get_version_num() == 7 => return Ok(Self(uuid)),
            Ok(uuid) => format!(
                "it is a version {} UUID, and job IDs are version 7; `hostq id` makes one",
                uuid.get_version_num()
            ),
            Err(_) => diagnose(bare),
        };
        Err(JobIdError { shown: text::quoted(typed), what: "job", why })
    }
}

fn diagnose(text: &str) -> String {
    let all = |allowed: fn(char) -> bool| text.chars().all(allowed);
    let after_j = text.strip_prefix('j').unwrap_or(text);
    if text.is_empty() {
        "it is empty; was a variable unset?".into()
    } else if text.contains("{{") || text.starts_with('$') {
        "it looks like a variable that was never expanded".into()
    } else if all(|c| c.is_ascii_hexdigit() || c == '-') {
        let digits = text.chars().filter(char::is_ascii_hexdigit).count();
        format!("an ID has 32 hex digits in groups of 8-4-4-4-12, and this has {digits}")
    } else if after_j.contains('.') && after_j.chars().all(|c| c.is_ascii_digit() || c == '.') {
        "it looks like one of Ansible's own async IDs, which only Ansible knows".into()
    } else if text.len() < 100
        && text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.contains(['.', '_', '['])
        && all(|c| c.is_ascii_alphanumeric() || "._[]'\"".contains(c))
    {
        format!("it looks like a variable that lacks its {{{{ }}}}; write \"{{{{ {text} }}}}\"")
    } else {
        "IDs look like 019b5a3c-7e10-7c42-9d5e-3f6a8b1c2d4e; `hostq jobs` lists them".into()
    }
}

impl TryFrom<String> for JobId {
    type Error = JobIdError;

    fn try_from(text: String) -> Result<Self, JobIdError> {
        text.parse()
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Debug for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "019b5a3c-7e10-7c42-9d5e-3f6a8b1c2d4e";

    #[test]
    fn an_id_is_read_as_people_paste_it() {
        let pasted =
            [ID.to_uppercase(), ID.replace('-', ""), format!("\"{ID}\"\r"), format!(" '{ID}'\n")];
        for text in pasted {
            assert_eq!(text.parse::<JobId>().unwrap().to_string(), ID);
        }
    }

    #[test]
    fn each_kind_of_mistake_is_named() {
        for (typed, hint) in [
            ("item.ansible_job_id", "lacks its {{ }}"),
            ("{{ job }}", "never expanded"),
            ("", "empty"),
            (&ID[..23], "this has 20"),
            ("j481516.2342", "Ansible's own"),
            ("3f6a8b1c-7e10-4c42-9d5e-3f6a8b1c2d4e", "version 4"),
        ] {
            let message = typed.parse::<JobId>().unwrap_err().to_string();
            assert!(message.contains(hint), "{message}");
        }
    }

    #[test]
    fn a_derived_id_is_repeatable_and_keeps_the_time() {
        let id: JobId = ID.parse().unwrap();
        assert_eq!(derive_id(id, "a"), derive_id(id, "a").to_string().parse().unwrap());
        assert_ne!(derive_id(id, "a"), derive_id(id, "b"));
        assert_eq!(derive_id(id, "a").time(), id.time());
    }
}
