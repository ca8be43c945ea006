//! The simulated clock and disk, and the queues in which the engine's effects wait.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io,
    rc::Rc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use jiff::Timestamp;
use rusqlite::ffi;
use uuid::Uuid;

use crate::{
    engine::{Effect, Machine},
    journal::{self, Journal},
};

#[derive(Clone)]
pub(super) struct Clock {
    origin: Instant,
    pub(super) elapsed: Rc<Cell<Duration>>,
}

impl Clock {
    pub(super) fn new() -> Self {
        Self { origin: Instant::now(), elapsed: Rc::default() }
    }

    pub(super) fn now(&self) -> Timestamp {
        Timestamp::from_second(1_700_000_000).unwrap() + self.elapsed.get()
    }
}

pub(super) struct SimulatedMachine {
    pub(super) clock: Clock,
    pub(super) random: RefCell<Rng>,
    pub(super) boot: u32,
    /// The journal as a power cut would leave it.
    pub(super) on_disk: Vec<u8>,
    pub(super) is_disk_full: bool,
    /// Stands for a crash between a commit and its fsync.
    pub(super) fails_to_sync: bool,
    pub(super) effects: VecDeque<Effect>,
}

impl Machine for SimulatedMachine {
    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    fn instant(&self) -> Instant {
        self.clock.origin + self.clock.elapsed.get()
    }

    fn new_run_id(&self) -> Uuid {
        Uuid::from_u128(self.random.borrow_mut().u128(..))
    }

    fn jitter(&self) -> f64 {
        self.random.borrow_mut().f64()
    }

    fn boot_id(&self) -> String {
        self.boot.to_string()
    }

    fn is_disk_full(&self) -> bool {
        self.is_disk_full
    }

    fn commit(&mut self, journal: &Journal) -> journal::Result<()> {
        match self.is_disk_full {
            true => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_FULL), None)),
            false => journal.commit(),
        }
    }

    fn sync(&mut self, journal: &mut Journal) -> io::Result<()> {
        if self.fails_to_sync {
            return Err(io::Error::other("simulated"));
        }
        self.on_disk = journal.image();
        Ok(())
    }

    fn carry_out(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }
}
