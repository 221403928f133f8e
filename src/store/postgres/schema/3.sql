-- Writers queue behind these locks, so an open transaction is not waited for long.
SET LOCAL lock_timeout = '200ms';

UPDATE rabl.format SET version = 3;

-- Whether the key was deleted.
-- An entry from format 2's trigger does not say, and counts as a delete if its row is missing.
ALTER TABLE rabl.changes ADD deleted boolean NOT NULL DEFAULT true;
ALTER TABLE rabl.overflow ADD deleted boolean NOT NULL DEFAULT true;
