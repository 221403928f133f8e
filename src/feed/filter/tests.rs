use super::*;
use crate::object::Content;

fn state(values: &[&str]) -> State {
    let content = |value: &&str| Content {
        content_type: "application/json".into(),
        meta: vec![("x-riak-meta-team".into(), "red".into())],
        value: value.to_string().into(),
    };
    State {
        id: Bucket::untyped("users").key("uk/ada"),
        origin: Some("london".into()),
        time_us: 0,
        values: values.iter().map(content).collect(),
    }
}

fn passes(source: &str, values: &[&str]) -> bool {
    source.parse::<Filter>().unwrap().matches(&state(values))
}

#[test]
fn every_variable_can_be_tested() {
    let value =
        r#"{"age": 36, "height": 1.6, "home": {"ip": "10.1.2.3"}, "tags": ["a", "b"], "a.b": 1}"#;
    for source in [
        "bucket == 'users' && bucket_type == 'default'",
        "key.startsWith('uk/') && key.matches('^[a-z]+/ada$') && !matches(key, 'x')",
        "origin in ['london', 'paris'] && !deleted",
        "size > 10 && size == size(value) && value.contains('age')",
        "content_type.endsWith('json') && meta['x-riak-meta-team'] == 'red'",
        "json.age + 1 == 37 && json.age > 35.5 && json.height < 2",
        "cidr('10.0.0.0/8').containsIP(json.home.ip)",
        "json.tags.exists(key, key.matches('b')) && json['a.b'] == 1",
        "has(json.age) && !has(json.name) && type(json.age) == int",
        "key.split('/')[0].upperAscii() == 'UK'",
    ] {
        assert!(passes(source, &[value]), "{source}");
        assert!(!passes(&format!("!({source})"), &[value]), "not {source}");
    }
}

#[test]
fn a_value_without_the_field_does_not_match() {
    for value in ["{}", "[1]", "not json", r#"{"age": "old"}"#] {
        assert!(!passes("json.age > 30", &[value]), "{value}");
        assert!(passes("json.age > 30 || bucket == 'users'", &[value]), "{value}");
    }
    assert!(passes("json.age > 30", &[r#"{"age": 1}"#, r#"{"\u0061ge": 31}"#]), "any sibling");
}

#[test]
fn a_delete_passes_unless_no_content_could_have_matched() {
    assert!(passes("json.age > 30 && size < 5", &[]));
    assert!(passes("json.age > 30 && bucket == 'users'", &[]));
    assert!(!passes("json.age > 30 && bucket == 'orders'", &[]));
    assert!(!passes("json.age > 30 && !deleted", &[]));
}

#[test]
fn a_name_alone_can_rule_a_change_out() {
    let filter: Filter = "json.age > 30 && bucket == 'users' && key != 'x'".parse().unwrap();
    let users = Bucket::untyped("users");
    assert!(filter.may_match(&users, None) && filter.may_match(&users, Some(&"y".into())));
    assert!(!filter.may_match(&users, Some(&"x".into())));
    assert!(!filter.may_match(&Bucket::untyped("orders"), None));
}

#[test]
fn a_bad_filter_is_refused_with_its_place() {
    for (source, expected) in [
        ("bucket == ", "line 1, column 11"),
        ("deleted ||\n  buckt == 'a'", "line 2, column 3: `buckt` is not a variable"),
        ("key == 'é' && x", "column 15: `x`"),
        ("key.startswith('a')", "`startswith` is not a function"),
        ("false && size > 'big'", "column 15: the types do not fit"),
        ("key.name == 'a'", "column 4: the types do not fit"),
        ("json.name.matches('(')", "column 19: regex parse error"),
        ("json.tags.all(tag, tga == 1)", "column 20: `tga`"),
        ("bucket", "true or false"),
        ("", "line 1, column 1"),
        (&"(".repeat(4000), "line 1"),
        (&format!("size{} > 0", "+1".repeat(4000)), "line 1"),
        (&"deleted || ".repeat(1000), "at most 8192 bytes"),
    ] {
        let error = source.parse::<Filter>().err().map(|error| error.to_string());
        assert!(
            error.as_ref().is_some_and(|error| error.contains(expected)),
            "{expected}: {error:?}"
        );
    }
}
