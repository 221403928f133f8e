UPDATE rabl.format SET version = 2;

ALTER TABLE rabl.tables
    -- Since when it may hold rows without versions. A scan that starts later clears it.
    ADD unscanned_since timestamptz,
    -- Its triggers and files as last seen, which tell when rows have changed unseen.
    ADD marks text[] NOT NULL DEFAULT '{}';

-- Rows as they were before their first change, kept while their table awaits that scan.
CREATE TABLE rabl.originals (
    table_id integer,
    key text COLLATE "C",
    columns text[] NOT NULL,
    record text NOT NULL,
    PRIMARY KEY (table_id, key)
);
