//! Python's `random.Random(seed)`, so that `random(seed=...)` picks what it picks under Ansible.
//! The generator is the Mersenne Twister, MT19937.

use minijinja::{Error, Value};
use sha2::{Digest, Sha512};

use super::{Py, view};
use crate::template::value::unsupported;

const WORDS: usize = 624;

pub(in crate::template) struct Random {
    state: [u32; WORDS],
    position: usize,
}

impl Random {
    pub fn new(seed: &Value) -> Result<Self, Error> {
        let big_endian = match view(seed)? {
            Py::Text(text) => [text.as_bytes(), &Sha512::digest(text)].concat(),
            Py::Int(number) => number.unsigned_abs().to_be_bytes().into(),
            _ => return Err(unsupported("a seed that is neither text nor a whole number")),
        };
        let word = |bytes: &[u8]| bytes.iter().fold(0, |word, byte| word << 8 | u32::from(*byte));
        let mut key: Vec<u32> = big_endian.rchunks(4).map(word).collect();
        while key.len() > 1 && key.pop_if(|word| *word == 0).is_some() {}

        let spread = |word: u32, factor: u32| (word ^ (word >> 30)).wrapping_mul(factor);
        let mut state = [19_650_218_u32; WORDS];
        for index in 1..WORDS {
            state[index] = spread(state[index - 1], 1_812_433_253).wrapping_add(index as u32);
        }
        let keyed_rounds = WORDS.max(key.len());
        for (round, index) in (1..WORDS).cycle().take(keyed_rounds + WORDS - 1).enumerate() {
            state[index] = if round < keyed_rounds {
                let added = key[round % key.len()].wrapping_add((round % key.len()) as u32);
                (state[index] ^ spread(state[index - 1], 1_664_525)).wrapping_add(added)
            } else {
                (state[index] ^ spread(state[index - 1], 1_566_083_941)).wrapping_sub(index as u32)
            };
            if index == WORDS - 1 {
                state[0] = state[index];
            }
        }
        state[0] = 1 << 31;
        Ok(Self { state, position: 0 })
    }

    fn word(&mut self) -> u32 {
        let (at, next) = (self.position, (self.position + 1) % WORDS);
        let mixed = (self.state[at] & 0x8000_0000) | (self.state[next] & 0x7fff_ffff);
        let mut word = self.state[(at + 397) % WORDS] ^ (mixed >> 1) ^ ((mixed & 1) * 0x9908_b0df);
        (self.state[at], self.position) = (word, next);
        word ^= word >> 11;
        word ^= (word << 7) & 0x9d2c_5680;
        word ^= (word << 15) & 0xefc6_0000;
        word ^ (word >> 18)
    }

    /// A number from 0 up to `bound`, which must not be 0 and is left out.
    pub fn below(&mut self, bound: u64) -> u64 {
        let bits = u64::BITS - bound.leading_zeros();
        loop {
            let mut number = u64::from(self.word() >> 32_u32.saturating_sub(bits));
            if bits > 32 {
                number |= u64::from(self.word() >> (64 - bits)) << 32;
            }
            if number < bound {
                return number;
            }
        }
    }
}
