//! Masking secrets in output, before it reaches the disk.

const MASK: &[u8] = b"********";

pub(super) struct Mask {
    /// Longest first, so that a secret which holds another is masked whole.
    secrets: Vec<Vec<u8>>,
    /// The end of what has been printed, if it could be the start of a secret.
    held: Vec<u8>,
}

impl Mask {
    pub(super) fn new<'a>(values: impl IntoIterator<Item = &'a String>) -> Self {
        let mut secrets = Vec::new();
        for value in values {
            // A module prints it as JSON, and a shell's `$(…)` drops its last newline.
            let json = serde_json::Value::from(value.as_str()).to_string();
            secrets.extend([value, &json[1..json.len() - 1], value.trim()].map(Vec::from));
        }
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        secrets.dedup();
        Self { secrets, held: Vec::new() }
    }

    /// Passes `bytes` on to `write`, masked. With `is_last`, nothing is held back.
    pub(super) fn pass(&mut self, bytes: &[u8], is_last: bool, mut write: impl FnMut(&[u8])) {
        if self.secrets.is_empty() {
            return write(bytes);
        }
        self.held.extend_from_slice(bytes);
        let (mut masked, mut at) = (Vec::with_capacity(self.held.len()), 0);
        while let rest @ [first, ..] = &self.held[at..] {
            let mut candidates = self.secrets.iter().filter(|secret| secret[0] == *first);
            match candidates
                .find(|secret| rest.starts_with(secret) || (!is_last && secret.starts_with(rest)))
            {
                Some(secret) if secret.len() > rest.len() => break,
                Some(secret) => {
                    masked.extend_from_slice(MASK);
                    at += secret.len();
                }
                None => {
                    masked.push(*first);
                    at += 1;
                }
            }
        }
        self.held.drain(..at);
        write(&masked);
    }
}

pub(crate) fn mask_text<'a>(text: &str, secrets: impl IntoIterator<Item = &'a String>) -> String {
    let mut masked = String::new();
    Mask::new(secrets)
        .pass(text.as_bytes(), true, |bytes| masked = String::from_utf8_lossy(bytes).into());
    masked
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_secret_is_masked_wherever_the_reads_split_it(text in "[ab]{0,40}", secret in "[ab]{1,4}", size in 1..9_usize) {
            let (mut mask, mut written) = (Mask::new([&secret]), Vec::new());
            for piece in text.as_bytes().chunks(size) {
                mask.pass(piece, false, |bytes| written.extend_from_slice(bytes));
            }
            mask.pass(&[], true, |bytes| written.extend_from_slice(bytes));
            prop_assert_eq!(String::from_utf8(written).unwrap(), text.replace(&secret, "********"));
        }
    }
}
