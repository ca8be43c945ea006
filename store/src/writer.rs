//! The one writer of a store.

use std::time::Duration;

use hostq_shared::{Entry, Namespace, State, wire};
use jiff::Timestamp;

use crate::{
    batch::{self, Written},
    bookmark::{Bookmark, Gap, GapCause},
    database::{Db, Postgres, Sqlite, values},
    error::Result,
    feed::Feed,
    location::{Kind, Location},
    migration::{self, FORMAT},
    position::{Position, tally},
    prune::{Retention, prune},
};

/// While it lives, no other writer can open the store. After [`StoreError::Away`](crate::StoreError::Away),
/// open another and go on from its bookmark.
pub struct Writer {
    pub(crate) db: Box<Db>,
}

impl Writer {
    /// Opens the store, makes it or migrates it. It waits up to `wait` for another writer to leave.
    /// A store that is refused is left as it is. `on_migration` is called before a migration begins.
    pub fn open(
        location: &Location,
        namespace: &Namespace,
        wait: Duration,
        on_migration: impl FnOnce(),
    ) -> Result<Self> {
        let (format, mut db): (i64, Box<Db>) = match &location.0 {
            Kind::File(path) => {
                let mut db = Sqlite::lock(path, wait)?;
                let format = migration::check(&mut db, namespace)?;
                db.start_writing()?;
                (format, Box::new(db))
            }
            Kind::Postgres(address) => {
                let mut db = Postgres::connect(address)?;
                // Before the lock too, so that a collector never stands by for another namespace.
                migration::check(&mut db, namespace)?;
                db.lock(wait)?;
                (migration::check(&mut db, namespace)?, Box::new(db))
            }
        };
        if format < FORMAT {
            if format > 0 {
                on_migration();
            }
            migration::migrate(&mut *db, format, namespace)?;
        }
        Ok(Self { db })
    }

    /// The last message stored.
    pub fn bookmark(&mut self) -> Result<Option<Bookmark>> {
        Ok(Position::load(&mut *self.db)?.bookmark)
    }

    /// Stores a batch, the gap before it and the new bookmark in one transaction. Unless the results
    /// are `to_be_printed`, they count as printed, if all before them are.
    pub fn write(
        &mut self,
        entries: &[Entry],
        gap: Option<&Gap>,
        to_be_printed: bool,
    ) -> Result<Written> {
        self.db.transaction(true, |db| {
            let mut position = Position::load(db)?;
            let written = batch::write(db, entries, position.last_cursor)?;
            if !to_be_printed && position.printed_cursor == position.last_cursor {
                position.printed_cursor += written.results;
            }
            position.last_cursor += written.results;
            position.bookmark = entries.last().map(Bookmark::of).or(position.bookmark.take());
            gap.map_or(Ok(()), |gap| save_gap(db, gap))?;
            position.save(db).map(|()| written)
        })
    }

    /// The number of tasks in each state that a task has been in.
    pub fn tally(&mut self) -> Result<Vec<(State, i64)>> {
        tally(&mut *self.db)
    }

    /// Deletes some of the jobs that are due, and gives their number.
    pub fn prune(&mut self, now: Timestamp, retention: Retention) -> Result<usize> {
        self.db.transaction(true, |db| prune(db, now, retention))
    }

    /// The place before the oldest result that `--jsonl` has not printed.
    pub fn unprinted(&mut self) -> Result<Feed> {
        let position = Position::load(&mut *self.db)?;
        Ok(Feed::after(position.printed_cursor.max(position.pruned_cursor)))
    }

    /// Notes that all results before this place have been printed.
    pub fn set_printed(&mut self, place: Feed) -> Result<()> {
        let update = "UPDATE store SET printed_cursor = $1 WHERE printed_cursor < $1";
        self.db.execute(update, values![place.cursor()])
    }
}

fn save_gap(db: &mut Db, gap: &Gap) -> Result<()> {
    let (cause, messages) = match gap.cause {
        GapCause::AgedOut(messages) => ("aged_out", Some(messages)),
        GapCause::Replaced => ("replaced", None),
    };
    let row = values![wire::now(), cause, messages, gap.since, gap.until];
    db.execute("INSERT INTO gaps VALUES ($1, $2, $3, $4, $5)", row)
}
