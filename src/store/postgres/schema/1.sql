-- What rabl keeps in a database. Later files build on this one, and trigger.rs adds the functions.

CREATE TABLE rabl.format AS SELECT 1 AS version;

-- Every table that has been hooked, read or applied to.
CREATE TABLE rabl.tables (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    hooked boolean NOT NULL DEFAULT false,
    accepted_risks text[] NOT NULL DEFAULT '{}',
    UNIQUE (schema_name, table_name)
);

-- One entry for each change, from the writer's commit until the daemon takes it.
CREATE TABLE rabl.changes (
    xid xid8 NOT NULL,
    written timestamptz NOT NULL,
    table_id integer NOT NULL,
    key text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX ON rabl.changes (xid);

-- Counts changes since the daemon last caught up. The first few wake it; too many overflow.
CREATE SEQUENCE rabl.queued;

-- Changes that cannot wait in rabl.changes. It holds each row once, so it cannot outgrow the data.
CREATE TABLE rabl.overflow (
    written timestamptz NOT NULL,
    table_id integer,
    key text COLLATE "C",
    PRIMARY KEY (table_id, key)
);

-- The version of each row, and of each deleted row.
CREATE TABLE rabl.versions (
    table_id integer,
    deleted boolean NOT NULL,
    key text COLLATE "C",
    version bytea NOT NULL,
    PRIMARY KEY (table_id, key)
);
CREATE INDEX tombstones ON rabl.versions (table_id, key) WHERE deleted;

-- The change log entries of the daemon's latest commit, in case it stopped before logging them.
CREATE TABLE rabl.outbox (
    stamp bigint PRIMARY KEY,
    previous bigint NOT NULL,
    entries bytea NOT NULL
);
ALTER TABLE rabl.outbox ALTER entries SET STORAGE EXTERNAL;
