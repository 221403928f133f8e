//! Commits to the database and to the change log as if they were one.
//!
//! The database commits first, with a copy of the entries under a random stamp. The log then
//! takes the entries and the stamp. On connecting, the two stamps tell what happened: they are
//! equal, or the log missed the last commit, or one of the two was restored from a backup.

use tokio_util::sync::CancellationToken;

use super::{
    connection::{Connection, both},
    failure::Attempt,
    versions::Versions,
};
use crate::{
    clock::{now_us, random_id},
    store::{
        Local, StoreError, blocking, decode, encode,
        log::{Entry, Event, Keep},
    },
};

const LOGGED: &str = "postgres.stamp";
/// More entries are packed on another thread, while the server stores their versions.
const MOST_PACKED_INLINE: usize = 512;

pub struct Outbox {
    local: Local,
    stamp: i64,
    /// Ends the session when a commit's fate is unknown, so that the next one finds it out.
    ended: CancellationToken,
}

impl Outbox {
    /// Logs whatever the log is missing.
    pub async fn recover(db: &Connection, local: Local, ended: CancellationToken) -> Attempt<Self> {
        let disk = local.disk.clone();
        let logged: i64 = blocking(move || disk.load(LOGGED)).await?.unwrap_or(0);
        let last = db.query("SELECT stamp, previous, entries FROM rabl.outbox", &[]).await?;
        let stamp = last.first().map_or(0, |row| row.get(0));
        let outbox = Self { local, stamp, ended };
        if stamp != logged {
            let entries = match last.first().filter(|row| row.get::<_, i64>(1) == logged) {
                Some(missed) => unpack(missed.get(2)),
                None => None,
            };
            let entries = entries.unwrap_or_else(|| {
                tracing::warn!("the database or the data directory was restored or replaced; a sync will follow");
                vec![Entry {
                    time_us: now_us(),
                    event: Event::Gap(None),
                }]
            });
            outbox.log(entries, Keep::Keys).await?;
        }
        Ok(outbox)
    }

    /// Commits the transaction that is open on `db`, with `versions`, and logs `entries`.
    pub async fn commit(
        &mut self,
        db: &Connection,
        versions: Versions,
        entries: Vec<Entry>,
        keep: Keep,
    ) -> Attempt<()> {
        if entries.is_empty() {
            return both(versions.write(db), db.run("COMMIT")).await.map(drop);
        }
        self.local.disk.ensure_room(0)?;
        let stamp = random_id().cast_signed();
        let sql = "WITH logged AS (DELETE FROM rabl.outbox WHERE stamp = $2)
            INSERT INTO rabl.outbox VALUES ($1, $2, $3)";
        let committing = async {
            let (entries, packed) = match entries.len() > MOST_PACKED_INLINE {
                true => blocking(move || pack(entries)).await?,
                false => pack(entries)?,
            };
            both(db.query(sql, &[&stamp, &self.stamp, &packed]), db.run("COMMIT")).await?;
            Attempt::Ok(entries)
        };
        let in_doubt = self.ended.clone().drop_guard();
        let entries = match both(versions.write(db), committing).await {
            // The server refused a statement, so the COMMIT was a rollback.
            Err(failure) if failure.is_about_row() || failure.is_contention() => {
                in_doubt.disarm();
                return Err(failure);
            }
            committed => committed?.1,
        };
        self.stamp = stamp;
        self.log(entries, keep).await?;
        in_doubt.disarm();
        Ok(())
    }

    async fn log(&self, entries: Vec<Entry>, keep: Keep) -> Result<(), StoreError> {
        let (Local { disk, log, .. }, stamp) = (self.local.clone(), self.stamp);
        blocking(move || {
            let mut batch = disk.db.batch();
            disk.stage(&mut batch, LOGGED, &stamp);
            log.append(batch, entries, keep)
        })
        .await
    }
}

fn pack(entries: Vec<Entry>) -> Result<(Vec<Entry>, Vec<u8>), StoreError> {
    let packed = zstd::bulk::compress(&encode(&entries), -1)?;
    Ok((entries, packed))
}

fn unpack(packed: &[u8]) -> Option<Vec<Entry>> {
    decode(&zstd::decode_all(packed).ok()?).ok()
}
