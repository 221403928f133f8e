-- A pg_dump of a database in format 2. An update and a delete are queued, and a delete has overflowed.
CREATE SCHEMA rabl;
ALTER SCHEMA rabl OWNER TO replicator;
CREATE FUNCTION rabl.column_name(relation oid, number integer) RETURNS text
    LANGUAGE sql
    RETURN (pg_identify_object_as_address(('pg_class'::regclass)::oid, relation, number)).object_names[3];
ALTER FUNCTION rabl.column_name(relation oid, number integer) OWNER TO replicator;
CREATE FUNCTION rabl.hook_1() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    AS $_$
DECLARE
    queued pg_catalog.int8 := pg_catalog.nextval('rabl.queued');
    keys pg_catalog.text[];
    changed pg_catalog.text;
BEGIN
    IF rabl.key_is('16385', '16390', ARRAY[1], ARRAY['id']) AND queued OPERATOR(pg_catalog.>) 8 AND queued OPERATOR(pg_catalog.<=) 2000000 THEN
        IF TG_OP OPERATOR(pg_catalog.=) 'INSERT' THEN INSERT INTO rabl.changes VALUES (pg_catalog.pg_current_xact_id(), pg_catalog.clock_timestamp(), 1, NEW."id"::pg_catalog.text COLLATE pg_catalog."C"); RETURN NULL; END IF;
        IF TG_OP OPERATOR(pg_catalog.=) 'UPDATE' AND OLD."id"::pg_catalog.text COLLATE pg_catalog."C" OPERATOR(pg_catalog.=) NEW."id"::pg_catalog.text COLLATE pg_catalog."C" THEN INSERT INTO rabl.changes VALUES (pg_catalog.pg_current_xact_id(), pg_catalog.clock_timestamp(), 1, NEW."id"::pg_catalog.text COLLATE pg_catalog."C"); RETURN NULL; END IF;
        IF TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN INSERT INTO rabl.changes VALUES (pg_catalog.pg_current_xact_id(), pg_catalog.clock_timestamp(), 1, OLD."id"::pg_catalog.text COLLATE pg_catalog."C"); RETURN NULL; END IF;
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
    IF rabl.key_is('16385', '16390', ARRAY[1], ARRAY['id']) THEN
        keys := ARRAY[OLD."id"::pg_catalog.text COLLATE pg_catalog."C", NEW."id"::pg_catalog.text COLLATE pg_catalog."C"];
    ELSE
        keys := ARRAY[rabl.key_of(TG_RELID, OLD, '($1)."id"::pg_catalog.text COLLATE pg_catalog."C"'), rabl.key_of(TG_RELID, NEW, '($1)."id"::pg_catalog.text COLLATE pg_catalog."C"')];
    END IF;
    FOREACH changed IN ARRAY CASE
        WHEN TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN keys[:1]
        WHEN TG_OP OPERATOR(pg_catalog.=) 'INSERT' OR keys[1] OPERATOR(pg_catalog.=) keys[2] THEN keys[2:]
        ELSE keys END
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
END$_$;
ALTER FUNCTION rabl.hook_1() OWNER TO replicator;
CREATE FUNCTION rabl.keep_original(id integer, old_key text, relation oid, original anyelement) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'ISO, YMD'
    SET "TimeZone" TO 'UTC'
    SET "IntervalStyle" TO 'postgres'
    SET extra_float_digits TO '3'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET array_nulls TO 'on'
    SET xmloption TO 'content'
    AS $$ BEGIN
    INSERT INTO rabl.originals SELECT id, old_key, ARRAY(
        SELECT attname FROM pg_attribute
        WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum), concat(original)
    ON CONFLICT DO NOTHING;
END $$;
ALTER FUNCTION rabl.keep_original(id integer, old_key text, relation oid, original anyelement) OWNER TO replicator;
CREATE FUNCTION rabl.key_is(relation regclass, index_oid oid, numbers integer[], names text[]) RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'ISO, YMD'
    SET "TimeZone" TO 'UTC'
    SET "IntervalStyle" TO 'postgres'
    SET extra_float_digits TO '3'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET array_nulls TO 'on'
    SET xmloption TO 'content'
    AS $$ BEGIN
    RETURN pg_describe_object('pg_class'::regclass, index_oid, 0) IS NOT NULL
        AND names = ARRAY(SELECT rabl.column_name(relation, number) FROM unnest(numbers) number);
END $$;
ALTER FUNCTION rabl.key_is(relation regclass, index_oid oid, numbers integer[], names text[]) OWNER TO replicator;
CREATE FUNCTION rabl.key_of(relation oid, changed anyelement, without_key text) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'ISO, YMD'
    SET "TimeZone" TO 'UTC'
    SET "IntervalStyle" TO 'postgres'
    SET extra_float_digits TO '3'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET array_nulls TO 'on'
    SET xmloption TO 'content'
    AS $_$ DECLARE key text; BEGIN
    EXECUTE 'SELECT ' || (
        SELECT CASE count(*) WHEN 0 THEN without_key WHEN 1 THEN min(part)
            ELSE format('pg_catalog.array_to_json(ARRAY[%s])::pg_catalog.text', string_agg(part, ', ' ORDER BY place)) END
        FROM pg_index, unnest(indkey::int2[], indclass::oid[]) WITH ORDINALITY k(number, class, place)
        JOIN pg_opclass o ON o.oid = class JOIN pg_type t ON t.oid = opcintype,
        format(CASE WHEN typname IN ('int2', 'int4', 'int8', 'uuid', 'text') THEN '%s::pg_catalog.text' WHEN typname IN ('numeric') THEN 'pg_catalog.concat(pg_catalog.trim_scale(%s))' WHEN typname IN ('citext') THEN 'pg_catalog.lower(pg_catalog.concat(%s))' WHEN typname IN ('bpchar') THEN 'pg_catalog.rtrim(pg_catalog.concat(%s))' ELSE 'pg_catalog.concat(%s)' END || ' COLLATE pg_catalog."C"', format('($1).%I', rabl.column_name(relation, number))) part
        WHERE indrelid = relation AND indisprimary)
    INTO key USING changed;
    RETURN key;
END $_$;
ALTER FUNCTION rabl.key_of(relation oid, changed anyelement, without_key text) OWNER TO replicator;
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
CREATE TABLE rabl.originals (
    table_id integer NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    columns text[] NOT NULL,
    record text NOT NULL
);
ALTER TABLE rabl.originals OWNER TO replicator;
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
    accepted_risks text[] DEFAULT '{}'::text[] NOT NULL,
    unscanned_since timestamp with time zone,
    marks text[] DEFAULT '{}'::text[] NOT NULL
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
INSERT INTO public.items VALUES (4, 'a');
INSERT INTO public.items VALUES (1, 'b');
INSERT INTO rabl.changes VALUES ('737', '2027-01-02 13:35:29.045625+00', 1, '1');
INSERT INTO rabl.changes VALUES ('738', '2027-01-02 13:35:29.047588+00', 1, '2');
INSERT INTO rabl.format VALUES (2);
INSERT INTO rabl.outbox VALUES (1413311710980080324, 0, '\x28b52ffd20b1850200f4039492cf0006641654701e2381a64368616e6765959292c4067075626c6963c4056974656d73c40131c0c3cc8dc21fe032c0c3cc8dc32000331634c0c3cc8dc306008011205fc030200a60b88f5065');
INSERT INTO rabl.overflow VALUES ('2027-01-02 13:35:29.048593+00', 1, '3');
INSERT INTO rabl.tables OVERRIDING SYSTEM VALUE VALUES (1, 'public', 'items', true, '{}', NULL, '{"16385 trigger 733"}');
INSERT INTO rabl.versions VALUES (1, false, '1', '\x949193c4083dc3cfc38bd0031a010096cf0006641654701e2392c4083dc3cfc38bd0031a01a161c0c293c40090c4009092ce81f609f0cff3b6030547e72b99');
INSERT INTO rabl.versions VALUES (1, false, '2', '\x949193c4083dc3cfc38bd0031a010096cf0006641654701fe092c4083dc3cfc38bd0031a01a161c0c293c40090c4009092ce81f609f0cf35e1a11c666b331d');
INSERT INTO rabl.versions VALUES (1, false, '3', '\x949193c4083dc3cfc38bd0031a010096cf000664165470200092c4083dc3cfc38bd0031a01a161c0c293c40090c4009092ce81f609f0cf8c133fa7544c732b');
INSERT INTO rabl.versions VALUES (1, false, '4', '\x949193c4083dc3cfc38bd0031a010096cf000664165470201692c4083dc3cfc38bd0031a01a161c0c293c40090c4009092ce81f609f0cf5e4602917972cd82');
SELECT pg_catalog.setval('rabl.queued', 100, true);
SELECT pg_catalog.setval('rabl.tables_id_seq', 1, true);
ALTER TABLE ONLY public.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (id);
ALTER TABLE ONLY rabl.originals
    ADD CONSTRAINT originals_pkey PRIMARY KEY (table_id, key);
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
