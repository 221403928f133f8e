//! The feed on a store whose log holds the objects themselves.

#[path = "../postgres/server.rs"]
#[allow(dead_code)]
mod server;

use crate::consumer::{Follower, column, lone_site, tail};

#[test]
fn rows_come_as_json_that_filters_can_read() {
    let database =
        server::Server::shared().database("CREATE TABLE users (id int PRIMARY KEY, age int)");
    database.run("INSERT INTO users VALUES (1, 36), (2, 7)");
    let mut site = lone_site();
    database.serve(&mut site);
    site.start_hooked("users");
    let follower =
        Follower::tail(&site, &["--snapshot", "--bucket", "users", "--filter", "json.age >= 18"]);
    follower.await_events(2);
    database.run("INSERT INTO users VALUES (3, 50), (4, 3)");
    follower.await_events(3);
    database.run("DELETE FROM users WHERE id = 1");

    let events = follower.await_events(4);
    assert_eq!(column(&events, "event"), ["snapshot", "snapshot_end", "change", "change"]);
    assert_eq!(column(&events, "key"), ["1", "-", "3", "1"]);
    assert!(events[2]["origin"] == *site.name && events[3]["deleted"] == true, "{events:?}");

    site.kill().start();
    let again =
        tail(&site, &["--since", column(&events, "position")[1], "--filter", "json.age >= 18"]);
    assert_eq!(again, events[2..]);
}
