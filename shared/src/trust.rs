//! Trust files: keys in `authorized_keys` form, each with what it may do.

use std::{
    collections::HashMap,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use ssh_key::authorized_keys::ConfigOptsIter;

pub use crate::grant::Grant;
use crate::{PublicKey, text};

const LARGEST_FILE: usize = 4 << 20;
const FORM_OF_OPTIONS: &str = r#"write options as modules="a,b",users="c""#;

/// A trust file that cannot be used as it stands.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("cannot use the trust file {}: {why}", path.display())]
pub struct TrustError {
    path: PathBuf,
    why: String,
}

/// The keys of one trust file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trust(HashMap<PublicKey, Grant>);

impl Trust {
    /// Reads a whole file, or fails at its first bad line.
    pub fn read(path: &Path) -> Result<Self, TrustError> {
        match Self::read_good_lines(path) {
            (trust, None) => Ok(trust),
            (_, Some(error)) => Err(error),
        }
    }

    /// Reads what can be read, so that a slip in one line neither keeps a revoked key alive nor
    /// locks every key out.
    pub fn read_good_lines(path: &Path) -> (Self, Option<TrustError>) {
        let mut bytes = Vec::new();
        let read = |file: File| file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes);
        let (trust, fault) = match File::open(path).and_then(read) {
            Ok(_) => Self::decode(&bytes),
            Err(error) => (Self::default(), Some(error.to_string())),
        };
        (trust, fault.map(|why| TrustError { path: path.into(), why }))
    }

    /// Trusts one key with everything.
    pub fn only(key: PublicKey) -> Self {
        Self([(key, Grant::default())].into())
    }

    /// What `key` may do, if it is trusted at all.
    pub fn grant(&self, key: &PublicKey) -> Option<&Grant> {
        self.0.get(key)
    }

    fn decode(bytes: &[u8]) -> (Self, Option<String>) {
        // A comment in another encoding must not cost anyone their trust.
        let (text, not_text) = text::decode_lossy(bytes);
        if bytes.len() > LARGEST_FILE {
            let whole_lines = &text[..text.rfind('\n').map_or(0, |end| end + 1)];
            let (cut, limit) = (whole_lines.lines().count() + 1, LARGEST_FILE >> 20);
            let why = format!("line {cut}: the file is past the limit of {limit} MiB from here on");
            return (Self::parse(whole_lines).0, Some(why));
        }
        match (Self::parse(&text), not_text) {
            ((trust, Some(why)), Some(not_text)) => (trust, Some(format!("{why}; {not_text}"))),
            (parsed, _) => parsed,
        }
    }

    fn parse(text: &str) -> (Self, Option<String>) {
        let (mut keys, mut first_fault) = (HashMap::new(), None);
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let added = parse_line(line).and_then(|(key, grant)| {
                let same = *keys.entry(key).or_insert_with(|| grant.clone()) == grant;
                same.then_some(())
                    .ok_or_else(|| "an earlier line gives this key other options".into())
            });
            if let Err(why) = added {
                first_fault.get_or_insert(format!("line {number}: {why}"));
            }
        }
        (Self(keys), first_fault)
    }
}

fn parse_line(line: &str) -> Result<(PublicKey, Grant), String> {
    if line.starts_with("-----BEGIN") {
        return Err("this is a private key; use its .pub file".into());
    }
    let words: Vec<&str> = line.split_whitespace().collect();
    let is_key_type = |word: &&str| ["ssh-", "ecdsa-", "sk-"].iter().any(|t| word.starts_with(t));
    let start = words.iter().position(is_key_type).ok_or("expected `ssh-ed25519 AAAA…`")?;
    let key = words[start..words.len().min(start + 2)].join(" ").parse()?;
    let options = words[..start].concat();
    let mut grant = Grant::default();
    for option in ConfigOptsIter::new(&options).map_err(|_| FORM_OF_OPTIONS)? {
        let (name, list) = option.split_once('=').unwrap_or((option, ""));
        let list = list.strip_prefix('"').and_then(|list| list.strip_suffix('"')).unwrap_or(list);
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        let limit = match name {
            "modules" => &mut grant.modules,
            "users" => &mut grant.users,
            _ => {
                let name = text::quoted(name);
                return Err(format!(
                    "hostq does not enforce the option {name}, only modules and users"
                ));
            }
        };
        // With no comma between them, a second option would pass for a name in the first.
        if list.contains(['"', '=']) {
            return Err(FORM_OF_OPTIONS.into());
        } else if limit.replace(names.map(String::from).collect()).is_some() {
            return Err(format!("the option {name} is given twice"));
        }
    }
    Ok((key, grant))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Key, Signing};

    #[test]
    fn options_limit_a_key() {
        let key = Key::from_seed(&[1; 32]);
        let line =
            format!("# web\nmodules=\"ping, resize\",users=\"www\" {} a b\n", key.trust_line());
        let (trust, fault) = Trust::parse(&line);
        assert_eq!(fault, None);
        let grant = trust.grant(&key.public()).unwrap();
        assert_eq!(grant.modules.as_deref().unwrap(), ["ping", "resize"]);
        assert_eq!(grant.users.as_deref().unwrap(), ["www"]);
    }

    #[test]
    fn a_missing_comma_between_options_lifts_no_limit() {
        let key = Key::from_seed(&[1; 32]);
        for options in [r#"modules="command,ping" users="www""#, "modules=command users=www"] {
            let (trust, fault) = Trust::parse(&format!("{options} {}", key.trust_line()));
            assert_eq!(fault, Some(format!("line 1: {FORM_OF_OPTIONS}")));
            assert_eq!(trust.grant(&key.public()), None);
        }
    }

    #[test]
    fn a_comment_in_latin_1_costs_no_key_its_trust() {
        let (key, file) = (Key::from_seed(&[1; 32]), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, [key.trust_line().as_bytes(), b" Jos\xe9\n"].concat()).unwrap();
        assert_eq!(Trust::read(file.path()), Ok(Trust::only(key.public())));
    }

    #[test]
    fn a_file_past_the_limit_is_reported_and_keeps_its_whole_lines() {
        let (first, last) = (Key::from_seed(&[1; 32]), Key::from_seed(&[2; 32]));
        let text = [first.trust_line(), &"#".repeat(LARGEST_FILE), last.trust_line()].join("\n");
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let (trust, fault) = Trust::read_good_lines(file.path());
        assert_eq!(trust, Trust::only(first.public()));
        assert!(fault.unwrap().why.starts_with("line 2: the file is past the limit of 4 MiB"));
    }

    #[test]
    fn a_line_with_an_option_that_is_not_enforced_trusts_nobody() {
        let (good, bad) = (Key::from_seed(&[1; 32]), Key::from_seed(&[2; 32]));
        let text = format!("{}\nfrom=\"a\" {}\n", good.trust_line(), bad.trust_line());
        let (trust, fault) = Trust::parse(&text);
        assert!(fault.unwrap().starts_with("line 2: hostq does not enforce the option \"from\""));
        assert!(trust.grant(&good.public()).unwrap().is_unlimited());
        assert_eq!(trust.grant(&bad.public()), None);
    }
}
