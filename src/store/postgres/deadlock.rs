//! Keeps our lock waits away from the moments at which PostgreSQL looks for deadlocks.
//!
//! A transaction that waits for a lock looks for a cycle once, `deadlock_timeout` after it began
//! to wait, and is aborted if it is in one just then. We are in no cycle unless we are waiting
//! too. Some waits cannot be refused, as for a key that an open transaction has inserted. But
//! `pg_locks` tells when each waiter will look, and one that starts later looks a whole
//! `deadlock_timeout` later. So a statement that may wait starts only when no look is near.

use std::time::{Duration, Instant};

use super::{connection::Connection, failure::Attempt};

/// How long a statement is taken to last, unless `deadlock_timeout` is less than four times this.
const STATEMENT: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_millis(20);
/// A server on which looks never stop coming must still get its peers' rows.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const THEN_HEEDLESS_FOR: Duration = Duration::from_secs(5);

/// `deadlock_timeout` and the time until the next look, in seconds. A busy server looks late.
const NEXT_LOOK: &str = "
    SELECT date_part('epoch', timeout), date_part('epoch', timeout + coalesce((
        SELECT min(waitstart) - clock_timestamp() FROM pg_locks
        WHERE waitstart + timeout + '100 ms' > clock_timestamp()), '0'))
    FROM CAST(current_setting('deadlock_timeout') AS interval) timeout";

/// Returns when a statement may wait for a lock. Most calls need not ask the server.
pub async fn avoid(db: &Connection) -> Attempt<()> {
    let began = Instant::now();
    if began < *db.may_wait_until.lock() {
        return Ok(());
    }
    let until = loop {
        let asked = Instant::now();
        let answer = db.query_one(NEXT_LOOK, &[]).await?;
        let [timeout, next_look] =
            [0, 1].map(|column| Duration::from_secs_f64(answer.get::<_, f64>(column).max(0.0)));
        match next_look.checked_sub(STATEMENT.min(timeout / 4)) {
            Some(spare) => break asked + spare,
            None if began.elapsed() > LONGEST_PAUSE => break asked + THEN_HEEDLESS_FOR,
            None => tokio::time::sleep(RETRY_AFTER).await,
        }
    };
    *db.may_wait_until.lock() = until;
    Ok(())
}
