-- A pg_dump of a database in format 1, with a hooked table and one change still queued.
CREATE SCHEMA rabl;
ALTER SCHEMA rabl OWNER TO replicator;
CREATE FUNCTION rabl.hook_1() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    AS $$
-- Written by rabld for the key types ["integer"].
DECLARE
    queued pg_catalog.int8 := pg_catalog.nextval('rabl.queued');
    changed pg_catalog.text;
BEGIN
    IF NOT queued OPERATOR(pg_catalog.<=) 8 AND queued OPERATOR(pg_catalog.<=) 2000000
        AND (TG_OP OPERATOR(pg_catalog.=) 'INSERT' OR TG_OP OPERATOR(pg_catalog.=) 'UPDATE' AND pg_catalog.concat(OLD."id") COLLATE pg_catalog."C" OPERATOR(pg_catalog.=) pg_catalog.concat(NEW."id") COLLATE pg_catalog."C")
    THEN
        INSERT INTO rabl.changes VALUES (pg_catalog.pg_current_xact_id(), pg_catalog.clock_timestamp(), 1, pg_catalog.concat(NEW."id") COLLATE pg_catalog."C");
        RETURN NULL;
    END IF;
    IF TG_OP OPERATOR(pg_catalog.=) 'TRUNCATE' THEN
        -- A detached partition keeps this trigger, and loses the other.
        IF EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid OPERATOR(pg_catalog.=) TG_RELID AND tgname OPERATOR(pg_catalog.=) 'rabl_hook') THEN
            RAISE feature_not_supported USING
                MESSAGE = pg_catalog.format('cannot truncate %I, because rabl replicates it', TG_TABLE_NAME),
                HINT = 'Use DELETE, which reaches the other sites.';
        END IF;
        RETURN NULL;
    END IF;
    FOREACH changed IN ARRAY CASE
        WHEN TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN ARRAY[pg_catalog.concat(OLD."id") COLLATE pg_catalog."C"]
        WHEN TG_OP OPERATOR(pg_catalog.=) 'INSERT' OR pg_catalog.concat(OLD."id") COLLATE pg_catalog."C" OPERATOR(pg_catalog.=) pg_catalog.concat(NEW."id") COLLATE pg_catalog."C" THEN ARRAY[pg_catalog.concat(NEW."id") COLLATE pg_catalog."C"]
        ELSE ARRAY[pg_catalog.concat(OLD."id") COLLATE pg_catalog."C", pg_catalog.concat(NEW."id") COLLATE pg_catalog."C"] END
    LOOP
        IF NOT pg_catalog.octet_length(changed) OPERATOR(pg_catalog.<=) 2000 THEN
            RAISE program_limit_exceeded USING
                MESSAGE = 'rabl replicates primary keys of at most 2000 bytes';
        ELSIF queued OPERATOR(pg_catalog.<=) 2000000 THEN
            INSERT INTO rabl.changes VALUES (pg_catalog.pg_current_xact_id(), pg_catalog.clock_timestamp(), 1, changed);
        ELSE
            INSERT INTO rabl.overflow VALUES (pg_catalog.clock_timestamp(), 1, changed)
            ON CONFLICT (table_id, key) DO UPDATE SET written = excluded.written;
        END IF;
    END LOOP;
    -- A transaction that has notified cannot be prepared for a two-phase commit.
    IF queued OPERATOR(pg_catalog.<=) 8 AND pg_catalog.current_setting('max_prepared_transactions') OPERATOR(pg_catalog.=) '0' THEN
        PERFORM pg_catalog.pg_notify('rabl', '');
    END IF;
    RETURN NULL;
END$$;
ALTER FUNCTION rabl.hook_1() OWNER TO replicator;
CREATE TABLE public.items (
    id integer NOT NULL,
    name text
);
ALTER TABLE public.items OWNER TO postgres;
CREATE TABLE rabl.changes (
    xid xid8 NOT NULL,
    written timestamp with time zone NOT NULL,
    table_id integer NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000');
ALTER TABLE rabl.changes OWNER TO replicator;
CREATE TABLE rabl.format (
    version integer
);
ALTER TABLE rabl.format OWNER TO replicator;
CREATE TABLE rabl.outbox (
    stamp bigint NOT NULL,
    previous bigint NOT NULL,
    entries bytea NOT NULL
);
ALTER TABLE ONLY rabl.outbox ALTER COLUMN entries SET STORAGE EXTERNAL;
ALTER TABLE rabl.outbox OWNER TO replicator;
CREATE TABLE rabl.overflow (
    written timestamp with time zone NOT NULL,
    table_id integer NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C"
);
ALTER TABLE rabl.overflow OWNER TO replicator;
CREATE SEQUENCE rabl.queued
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER TABLE rabl.queued OWNER TO replicator;
CREATE TABLE rabl.tables (
    id integer NOT NULL,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    hooked boolean DEFAULT false NOT NULL,
    accepted_risks text[] DEFAULT '{}'::text[] NOT NULL
);
ALTER TABLE rabl.tables OWNER TO replicator;
ALTER TABLE rabl.tables ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME rabl.tables_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE rabl.versions (
    table_id integer NOT NULL,
    deleted boolean NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    version bytea NOT NULL
);
ALTER TABLE rabl.versions OWNER TO replicator;
INSERT INTO public.items VALUES (1, 'a');
INSERT INTO public.items VALUES (2, 'waiting');
INSERT INTO rabl.changes VALUES ('738', '2020-01-01 00:00:00+00', 1, '2');
INSERT INTO rabl.format VALUES (1);
INSERT INTO rabl.outbox VALUES (-209823120643945973, 8855979878643673216, '\x28b52ffd202c6101009192cf00066413dcb19c0e81a64368616e6765959292c4067075626c6963c4056974656d73c40133c0c355c2');
INSERT INTO rabl.tables OVERRIDING SYSTEM VALUE VALUES (1, 'public', 'items', true, '{}');
INSERT INTO rabl.versions VALUES (1, false, '1', '\x949193c4084266d97f6bef72fa010096cf00066413dca1feaf92c4084266d97f6bef72fa01a161c0c293c40090c4009092ce81f609f0cff3b6030547e72b99');
INSERT INTO rabl.versions VALUES (1, false, '2', '\x949193c4084266d97f6bef72fa010096cf00066413dca2007d92c4084266d97f6bef72fa01a161c0c293c40090c4009092ce81f609f0cf463832de55f6028d');
INSERT INTO rabl.versions VALUES (1, true, '3', '\x949193c4084266d97f6bef72fa020096cf00066413dcb19c0e92c4084266d97f6bef72fa02a161c0c393c40090c40090c0');
SELECT pg_catalog.setval('rabl.queued', 5, true);
SELECT pg_catalog.setval('rabl.tables_id_seq', 1, true);
ALTER TABLE ONLY public.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (id);
ALTER TABLE ONLY rabl.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (stamp);
ALTER TABLE ONLY rabl.overflow
    ADD CONSTRAINT overflow_pkey PRIMARY KEY (table_id, key);
ALTER TABLE ONLY rabl.tables
    ADD CONSTRAINT tables_pkey PRIMARY KEY (id);
ALTER TABLE ONLY rabl.tables
    ADD CONSTRAINT tables_schema_name_table_name_key UNIQUE (schema_name, table_name);
ALTER TABLE ONLY rabl.versions
    ADD CONSTRAINT versions_pkey PRIMARY KEY (table_id, key);
CREATE INDEX changes_xid_idx ON rabl.changes USING btree (xid);
CREATE INDEX tombstones ON rabl.versions USING btree (table_id, key) WHERE deleted;
CREATE TRIGGER rabl_hook AFTER INSERT OR DELETE OR UPDATE ON public.items FOR EACH ROW EXECUTE FUNCTION rabl.hook_1();
CREATE TRIGGER rabl_truncate BEFORE TRUNCATE ON public.items FOR EACH STATEMENT EXECUTE FUNCTION rabl.hook_1();
GRANT USAGE ON SCHEMA public TO replicator;
GRANT SELECT,INSERT,DELETE,TRIGGER,UPDATE ON TABLE public.items TO replicator;
