//! Limiting how often one address may fail to log in.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

const MOST_FAILURES: u32 = 10;
const PERIOD: Duration = Duration::from_secs(60);
const MOST_ADDRESSES: usize = 10_000;

/// When each address's period began, and how often it has tried since.
#[derive(Default)]
pub(super) struct FailedLogins(Mutex<HashMap<IpAddr, (Instant, u32)>>);

impl FailedLogins {
    /// Says whether a try is allowed. It counts as failed from now, so that many at once gain nothing.
    pub(super) fn begin(&self, from: IpAddr, now: Instant) -> bool {
        let mut all = self.lock();
        all.retain(|_, (began, tries)| *tries > 0 && now < *began + PERIOD);
        if all.len() >= MOST_ADDRESSES && !all.contains_key(&from) {
            return false;
        }
        let (_, tries) = all.entry(from).or_insert((now, 0));
        (*tries < MOST_FAILURES).then(|| *tries += 1).is_some()
    }

    /// Takes back a try that turned out not to be a wrong token.
    pub(super) fn take_back(&self, from: IpAddr) {
        self.lock().entry(from).and_modify(|(_, tries)| *tries = tries.saturating_sub(1));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<IpAddr, (Instant, u32)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_count_and_only_for_their_address_and_minute() {
        let (logins, now) = (FailedLogins::default(), Instant::now());
        let [one, other] = [[127, 0, 0, 1], [127, 0, 0, 2]].map(IpAddr::from);
        for _ in 0..100 {
            assert!(logins.begin(one, now));
            logins.take_back(one);
        }
        assert_eq!((0..100).filter(|_| logins.begin(one, now)).count(), 10);
        assert!(logins.begin(other, now) && !logins.begin(one, now + PERIOD / 2));
        assert!(logins.begin(one, now + PERIOD));
    }
}
