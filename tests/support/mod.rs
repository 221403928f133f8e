//! Real brokers, real daemons and faults, for the black-box tests.
//!
//! Each test area is a binary of its own that says `mod support;`, or, from `tests/NAME/main.rs`,
//! `#[path = "../support/mod.rs"] mod support;`. Everything here blocks, so tests are plain
//! `#[test]` functions; [`block_on`] runs a future.
//!
//! ```ignore
//! let (mut london, mut paris) = support::linked_pair(); // or `running_pair("users")`
//! london.set("change_log.max_size", "1 MiB");
//! london.start();
//! paris.start();
//! london.ctl(&["add-hook", "users"]).ok();
//! london.put("users", "ada", "Lovelace");
//! london.wait();
//! assert_eq!(paris.get("users", "ada").unwrap(), b"Lovelace");
//! ```
//!
//! Sites get unique cluster names (`london.name`) and share one broker, unless a test harms the
//! broker and so starts its own. Processes started through [`spawn`] and folders from
//! [`scratch_dir`] go when the test binary ends, however it ends. A failing test prints each
//! daemon's status and the end of its log.
//!
//! | Variable | Effect |
//! |---|---|
//! | `RABL_TEST_BROKER` | The URL of a running broker to share, as `bin/private-broker start DIR` prints it |
//! | `RABL_RABBITMQ` | The prefix of the RabbitMQ installation to start (default `/usr`) |
//! | `RABL_TEST_BINARIES` | A folder with the `rabld` and `rablctl` to test |

// Each test binary uses only a part of this.
#![allow(dead_code, unused_imports)]

mod broker;
mod http;
mod load;
mod process;
mod proxy;
mod site;
mod status;

use std::fmt::Debug;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use broker::Broker;
pub use http::{Reply, client, client_builder, send, try_send};
pub use load::{Load, Writes, noise};
pub use process::{Output, Process, free_port, run, scratch_dir, spawn};
pub use proxy::{Proxy, pair_across_wan};
pub use site::{Site, binary, link, linked_pair, running_pair};
pub use status::settle;

/// How long a condition may take. It is generous because only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
        // An error means that the test has installed a provider itself.
        #[allow(deprecated, reason = "ring is the provider that the product uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        tokio::runtime::Runtime::new().unwrap()
    });
    &RUNTIME
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    runtime().block_on(future)
}

/// A number from the environment.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_ok(what, || condition().then_some(()).ok_or("not so"));
}

/// Waits until `actual` returns `expected`.
#[track_caller]
pub fn eventually_eq<A, E>(what: &str, mut actual: impl FnMut() -> A, expected: E)
where
    A: PartialEq<E> + Debug,
{
    eventually_ok(what, || match actual() {
        value if value == expected => Ok(()),
        value => Err(value),
    });
}

/// Waits until `attempt` succeeds, and shows its last error if it never does.
#[track_caller]
pub fn eventually_ok<T, E: Debug>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) if started.elapsed() > PATIENCE => {
                panic!("gave up waiting until {what}; last seen: {last:?}")
            }
            Err(_) => {}
        }
        let pause = started.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}
