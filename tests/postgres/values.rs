//! Values arrive exactly, in every kind of table.

use futures_util::SinkExt;
use rabl::object::{Bucket, Content};

use crate::{
    node::{ITEMS, LIST_ITEMS, Node, pair, table},
    support::block_on,
};

const ODD_SETTINGS: &str = "SET timezone = 'America/St_Johns'; SET datestyle = 'Postgres, MDY';
    SET intervalstyle = 'sql_standard'; SET extra_float_digits = -15; SET bytea_output = 'escape';";

/// Each type, with awkward values.
const TYPES: &[(&str, &[&str])] = &[
    (
        "numeric",
        &["1.500", "'NaN'", "'-Infinity'", "123456789012345678901234567890.000000000000000000001"],
    ),
    ("float8", &["0.1::float8 + 0.2", "'-0'", "'NaN'", "4.9e-324", "'Infinity'"]),
    ("float4", &["1.0000001", "3.4028235e38"]),
    ("int8", &["9223372036854775807", "-9007199254740993"]),
    ("bool", &["true", "false"]),
    ("text", &["''", r#"E'a,"b"\\N\t\n\r (é😀) \\.'"#, "'NULL'", "'null'", "' '", "'\"'"]),
    ("char(4)", &["'a'"]),
    ("varchar(4)[]", &["'{abc,NULL,\"NULL\"}'"]),
    (
        "bytea",
        &[
            "''",
            r"'\x00ff5c22'",
            "(SELECT string_agg(sha512(n::text::bytea), '') FROM generate_series(1, 30000) n)",
        ],
    ),
    ("timestamptz", &["'2020-03-04 05:06:07.000001'", "'infinity'", "'0044-03-15 12:00 BC'"]),
    ("timestamp", &["'2020-03-04 05:06:07.999999'"]),
    ("date", &["'2020-03-04'"]),
    ("timetz", &["'05:06:07-03:30'"]),
    ("interval", &["interval '-1 year' + interval '2 days' - interval '3.000004 s'", "'24 hours'"]),
    ("int[]", &["'{}'", "'[2:3][0:1]={{1,NULL},{3,4}}'"]),
    ("json", &["'null'", r#"'{"b": 1,  "a": 1.10, "b": 2}'"#]),
    ("jsonb", &["'null'", r#"'"null"'"#, r#"'{"a": [null, 1e2]}'"#]),
    ("mood", &["'so \"so\"'"]),
    ("mood[]", &["'{glad}'"]),
    ("pair", &["ROW(NULL, NULL)", "ROW(1e-7, '2020-03-04')"]),
    ("tstzrange", &["'[2020-03-04, 2020-04-03)'", "'empty'"]),
    ("bit(3)", &["B'101'"]),
    ("money", &["12.34"]),
    ("inet", &["'10.1.2.3'", "'10.1.2.3/8'"]),
    ("uuid", &["gen_random_uuid()"]),
    ("point", &["point(0.1, 1 / 3.0)"]),
    ("tsvector", &["'a:1 ''b c'':2'"]),
];

#[test]
fn values_arrive_exactly_whatever_the_settings() {
    let columns = TYPES.iter().enumerate().map(|(n, (kind, _))| format!(", c{n} {kind}"));
    let schema = format!(
        "CREATE TYPE mood AS ENUM ('glad', 'so \"so\"'); CREATE TYPE pair AS (a float8, b date);
         CREATE TABLE kinds (id serial PRIMARY KEY{})",
        String::from_iter(columns)
    );
    let (london, paris) = pair(&schema, &["kinds"]);
    let app = london.db.connect();
    app.run(ODD_SETTINGS);
    for (n, (_, values)) in TYPES.iter().enumerate() {
        for value in *values {
            app.run(&format!("INSERT INTO kinds (c{n}) VALUES ({value})"));
        }
    }
    // First writes, updates and other inserts each have a statement of their own.
    for sql in [
        "",
        "UPDATE kinds SET c4 = NOT c4",
        "UPDATE kinds SET id = -id",
        "UPDATE kinds SET id = -id",
    ] {
        app.run(sql);
        london.send_to(&paris);
        london.assert_same(&paris, "kinds");
    }
    let nulls = "SELECT count(c16), count(*) FILTER (WHERE c16 = 'null') FROM kinds";
    assert_eq!(paris.db.run(nulls), "3|1");
}

#[test]
fn keys_of_any_usual_type_match_whatever_the_settings() {
    let schema = r#"CREATE EXTENSION citext; CREATE TABLE keyed (
        at timestamptz, day date, amount numeric, raw bytea, code char(3), who citext, word text COLLATE "POSIX", n int,
        PRIMARY KEY (word, at, day, amount, raw, code, who))"#;
    let (london, paris) = pair(schema, &["keyed"]);
    london.db.run(&format!(
        r#"{ODD_SETTINGS} INSERT INTO keyed
        SELECT '2020-03-04 05:06Z', '2020-03-04', 1.0, '\x00ff', 'a', 'Ada', 'x",\' || n, n FROM generate_series(1, 40) n"#
    ));
    london.send_to(&paris);
    paris
        .db
        .run("UPDATE keyed SET amount = 1.00, who = 'ADA', n = -n; DELETE FROM keyed WHERE n = -1");
    paris.send_to(&london);
    london.assert_same(&paris, "keyed");
    assert_eq!(
        london.db.run("SELECT count(*), min(amount), min(who), max(n) FROM keyed"),
        "39|1.00|ADA|-2"
    );
    assert_eq!(london.scan().len(), 40);
}

#[test]
fn names_are_taken_literally() {
    let name = r#""Odd ""schema"""."a'b\ $$; --.c""#;
    let schema = format!(
        r#"CREATE SCHEMA "Odd ""schema"""; CREATE TABLE {name} ("key" text, "K ""'$$\" int, "t" text, "changed" text, PRIMARY KEY ("key", "K ""'$$\"))"#
    );
    let (london, paris) = pair(&schema, &[]);
    for node in [&london, &paris] {
        let role = &node.db.role;
        node.db.run(&format!(
            r#"GRANT USAGE ON SCHEMA "Odd ""schema""" TO {role}; GRANT ALL ON {name} TO {role}"#
        ));
        node.hook(&Bucket::new("Odd \"schema\"", r"a'b\ $$; --.c"));
    }
    for sql in [
        "INSERT INTO {} VALUES ('''', 1, 'a'), ('', 2, 'b')",
        "UPDATE {} SET t = 'c'",
        "DELETE FROM {} WHERE key = ''",
    ] {
        london.db.run(&sql.replace("{}", name));
        london.send_to(&paris);
        london.assert_same(&paris, name);
    }
    assert_eq!(paris.db.run(&format!("TABLE {name}")), "'|1|c|");
}

#[test]
fn generated_and_identity_columns_arrive() {
    let schema = "CREATE TABLE made (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        serial int GENERATED ALWAYS AS IDENTITY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
        CREATE TABLE bare (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY)";
    let (london, paris) = pair(schema, &["made", "bare"]);
    for sql in [
        "INSERT INTO made (n) VALUES (1), (2)",
        "UPDATE made SET n = n + 10",
        "UPDATE made SET serial = DEFAULT WHERE id = 1",
    ] {
        london.db.run(&format!("{sql}; INSERT INTO bare DEFAULT VALUES"));
        london.send_to(&paris);
    }
    assert_eq!(paris.db.run("SELECT * FROM made ORDER BY id"), "1|3|11|22\n2|2|12|24");
    london.assert_same(&paris, "bare");
}

#[test]
fn an_updated_primary_key_moves_the_row() {
    let (london, paris) = pair(ITEMS, &["items"]);
    london.db.run("INSERT INTO items VALUES (1, 'a'), (2, 'b')");
    london.send_to(&paris);
    london.db.run("UPDATE items SET id = 3 WHERE id = 2; UPDATE items SET id = 2 WHERE id = 1");
    london.send_to(&paris);
    assert_eq!(paris.db.run(LIST_ITEMS), "2a 3b");
}

#[test]
fn partitions_copy_upserts_and_merge_all_replicate() {
    let schema = "CREATE TABLE items (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10)";
    let (london, paris) = pair(schema, &["items"]);
    for node in [&london, &paris] {
        node.db.run("CREATE TABLE high (name text, id int NOT NULL); ALTER TABLE items ATTACH PARTITION high DEFAULT");
    }
    let app = london.db.connect();
    block_on(async {
        let mut copy = std::pin::pin!(app.0.copy_in("COPY items FROM STDIN").await.unwrap());
        copy.send(&b"1\ta\n2\tb\n11\tc\n"[..]).await.unwrap();
        copy.finish().await.unwrap();
    });
    london.send_to(&paris);
    app.run(
        "INSERT INTO high VALUES ('d', 12); UPDATE items SET id = 13 WHERE id = 1;
         INSERT INTO items VALUES (2, 'e'), (3, 'f') ON CONFLICT (id) DO UPDATE SET name = excluded.name;
         MERGE INTO items USING (VALUES (11)) gone(id) ON items.id = gone.id WHEN MATCHED THEN DELETE",
    );
    london.send_to(&paris);
    assert_eq!(paris.db.run(LIST_ITEMS), "2e 3f 12d 13a");
    london.assert_same(&paris, "items");
}

#[test]
fn put_and_get_speak_json_and_name_what_is_wrong() {
    let london = Node::new("london", ITEMS, "");
    let put = |key: &str, value: &'static str| {
        let content = Content { value: value.into(), ..Content::default() };
        block_on(london.store.put(table("items").key(key), Some(content)))
            .map_err(|error| error.to_string())
    };
    put("07", r#"{"name": "a"}"#).unwrap();
    let read = block_on(london.store.get(table("items").key("7"))).unwrap();
    assert_eq!(read[0].content.value, r#"{"id":7,"name":"a"}"#);
    for (key, value, problem) in [
        ("x", "{}", r#"give the value of "id""#),
        (&"0".repeat(2001), "{}", "longer than 2000 bytes"),
        ("7", "tea", "give a JSON object"),
        ("7", r#"{"nme": "b"}"#, r#"no column "nme""#),
        ("7", r#"{"id": 8}"#, "has the key 8"),
    ] {
        let error = put(key, value).unwrap_err();
        assert!(error.contains(problem), "{error}");
    }
    assert_eq!(london.db.run(LIST_ITEMS), "7a");
}
