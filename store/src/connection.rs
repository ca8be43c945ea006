//! A connection beside the collector's own, which is made at its first use and again after a failure.

use hostq_shared::Namespace;

use crate::{
    database::{Db, Postgres, Sqlite},
    error::{Result, StoreError, refuse},
    location::{Kind, Location},
    migration::{self, FORMAT},
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
    /// It holds the leader's lock, which a new connection would not.
    Lead,
}

pub(crate) struct Connection {
    location: Location,
    namespace: Namespace,
    access: Access,
    db: Option<Box<Db>>,
}

impl Connection {
    pub(crate) fn new(location: Location, namespace: Namespace, access: Access) -> Self {
        Self { location, namespace, access, db: None }
    }

    /// `work` may run twice, if the first try finds that the connection has been lost.
    pub(crate) fn transaction<T>(
        &mut self,
        writes: bool,
        work: impl Fn(&mut Db) -> Result<T>,
    ) -> Result<T> {
        if let Some(db) = &mut self.db {
            match db.transaction(writes, &work) {
                // The database may have restarted since the last use, and be back already.
                Err(StoreError::Away(_)) if self.access != Access::Lead => self.db = None,
                outcome => return outcome,
            }
        }
        let db = self.connect()?;
        self.db.insert(db).transaction(writes, work)
    }

    pub(crate) fn lead(&mut self) -> Result<bool> {
        let leads = self.transaction(false, Db::try_to_lead)?;
        if leads {
            self.access = Access::Lead;
        }
        Ok(leads)
    }

    fn connect(&self) -> Result<Box<Db>> {
        let mut db: Box<Db> = match &self.location.0 {
            Kind::File(path) => Box::new(Sqlite::unlocked(path, self.access != Access::Read)?),
            Kind::Postgres(address) => Box::new(Postgres::connect(address)?),
        };
        match migration::check(&mut *db, &self.namespace)? {
            FORMAT => Ok(db),
            // Later formats changed nothing that a consumer of the feed reads.
            2.. if self.access == Access::Read => Ok(db),
            0 => Err(StoreError::Away("its collector has not made its tables yet".into())),
            old => refuse(format!(
                "it has format {old}, which is too old for this; upgrade the collector that is \
                 using it, or wait until that has migrated it"
            )),
        }
    }
}
