//! The parts of large orders. They can hold secrets, so none is kept for longer than it is needed.

use hostq_shared::{PublicKey, wire::Part};
use rusqlite::params;

use super::{Journal, Result, required, text};

/// Among the nonces, this says that an order's parts have all been used.
fn nonce_of_whole(signer: PublicKey, digest: &str) -> String {
    format!("{signer} {digest}")
}

impl Journal {
    /// Keeps a part, and gives the parts joined once all are there.
    pub(crate) fn add_part(
        &self,
        signer: PublicKey,
        part: &Part,
        keep_until: i64,
    ) -> Result<Option<String>> {
        // After a lost connection the last parts of an order can come again, and would never be
        // completed. Only a first part shows that the whole order is coming again.
        let nonce = nonce_of_whole(signer, &part.digest);
        if part.index == 0 {
            self.execute("DELETE FROM nonces WHERE nonce = ?", [&nonce])?;
        } else if self
            .first("SELECT 1 FROM nonces WHERE nonce = ?", [&nonce], |_| Ok(()))?
            .is_some()
        {
            return Ok(None);
        }
        let signer = signer.to_string();
        let message = [&signer, &part.digest];
        self.execute(
            "INSERT OR IGNORE INTO parts VALUES (?, ?, ?, ?, ?)",
            params![signer, part.digest, part.index, keep_until, part.text],
        )?;
        let count = "SELECT count(*) FROM parts WHERE signer = ? AND digest = ?";
        if required(self.first(count, message, |row| row.get::<_, u32>(0)))? < part.count {
            return Ok(None);
        }
        let mut body = String::new();
        self.all(
            "SELECT text FROM parts WHERE signer = ? AND digest = ? ORDER BY number",
            message,
            |row| {
                body.push_str(required(text(row, 0))?);
                Ok(())
            },
        )?;
        Ok(Some(body))
    }

    /// Removes the parts of an order that has been admitted or refused.
    pub(crate) fn remove_parts(
        &self,
        signer: PublicKey,
        digest: &str,
        keep_until: i64,
    ) -> Result<()> {
        let delete = "DELETE FROM parts WHERE signer = ? AND digest = ?";
        self.execute(delete, params![signer.to_string(), digest])?;
        self.use_nonce(&nonce_of_whole(signer, digest), keep_until).map(drop)
    }

    /// Says whether there were any.
    pub(crate) fn remove_all_parts(&self) -> Result<bool> {
        Ok(self.execute("DELETE FROM parts WHERE true", [])? > 0)
    }
}
