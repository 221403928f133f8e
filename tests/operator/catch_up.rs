//! Completeness and ETA, on real links.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::support::*;

const VALUE_BYTES: usize = 20_000;

fn write(site: &Site, number: u64) {
    site.put("load", &number.to_string(), noise(number, VALUE_BYTES));
}

#[test]
fn a_backlog_is_stuck_then_catching_up_then_gone() {
    let (london, paris) = running_pair("load");
    settle(&[&london, &paris]);
    london.ctl(&["stop"]).ok();
    (0..200).for_each(|number| write(&london, number));
    let forecast = || london.link_status(&paris)["forecast"].clone();
    assert_eq!(forecast()["outlook"], "not_catching_up");
    assert_eq!(forecast()["percent_complete"], 0.0);

    london.ctl(&["bandwidth", &paris.name, "40kB"]).ok();
    london.ctl(&["start"]).ok();
    let catching_up = eventually_ok("there is an ETA", || match forecast() {
        forecast if forecast["outlook"] == "catching_up" => Ok(forecast),
        forecast => Err(forecast),
    });
    let figure = |name| catching_up[name].as_f64().unwrap();
    assert!(0.0 < figure("percent_complete") && figure("percent_complete") < 100.0);
    assert!(0.0 < figure("eta_99_seconds") && figure("eta_99_seconds") < figure("eta_seconds"));

    london.ctl(&["bandwidth", &paris.name, "off"]).ok();
    london.wait();
    assert_eq!(forecast()["outlook"], "caught_up");
}

#[derive(Clone, Copy, Debug)]
enum Bottleneck {
    /// `rablctl bandwidth`.
    Limit,
    /// A slow network, of which the daemons know nothing.
    Network,
}

#[test]
#[ignore = "a measurement, which takes over three minutes"]
fn eta_accuracy() {
    let mut errors = Vec::new();
    thread::scope(|scope| {
        let mut trials = Vec::new();
        for bottleneck in [Bottleneck::Limit, Bottleneck::Network] {
            for (seconds, writes) in
                [30, 90, 180].into_iter().flat_map(|seconds| [(seconds, 0), (seconds, 10)])
            {
                trials.push(scope.spawn(move || trial(bottleneck, seconds, writes)));
            }
        }
        errors.extend(trials.into_iter().map(|trial| trial.join().unwrap()));
    });
    assert!(errors.iter().all(|error| error.abs() <= 0.15), "{errors:?}");
}

/// Drains about `seconds` of backlog, and returns how far off the ETA was a fifth of the way in.
fn trial(bottleneck: Bottleneck, seconds: u64, writes_per_second: u64) -> f64 {
    const DRAINED_PER_SECOND: u64 = 25;
    let bytes_per_second = DRAINED_PER_SECOND * VALUE_BYTES as u64;
    let (mut london, mut paris, network) = pair_across_wan();
    settle(&[london.start_hooked("load"), paris.start()]);
    london.ctl(&["stop"]).ok();
    let backlog = seconds * (DRAINED_PER_SECOND - writes_per_second);
    (0..backlog).for_each(|number| write(&london, number));
    match bottleneck {
        Bottleneck::Limit => {
            drop(london.ctl(&["bandwidth", &paris.name, &bytes_per_second.to_string()]).ok())
        }
        Bottleneck::Network => network.throttle(bytes_per_second),
    }

    london.ctl(&["start"]).ok();
    let (started, done) = (Instant::now(), AtomicBool::new(false));
    let mut forecasts: Vec<(f64, Value)> = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            for written in
                (1..).take_while(|_| writes_per_second > 0 && !done.load(Ordering::Relaxed))
            {
                write(&london, backlog + written);
                let next = Duration::from_secs(written) / writes_per_second as u32;
                thread::sleep(next.saturating_sub(started.elapsed()));
            }
        });
        while forecasts
            .last()
            .is_none_or(|(at, last)| is_behind(last) && *at < 3.0 * seconds as f64)
        {
            thread::sleep(Duration::from_millis(250));
            let status = send(london.admin(reqwest::Method::GET, "/api/status")).json();
            forecasts
                .push((started.elapsed().as_secs_f64(), status["peers"][0]["forecast"].clone()));
        }
        done.store(true, Ordering::Relaxed);
    });

    let took = forecasts.last().unwrap().0;
    let (asked, forecast) = forecasts.iter().find(|(at, _)| *at >= took / 5.0).unwrap();
    let (said, left) = (forecast["eta_seconds"].as_f64().unwrap_or(f64::INFINITY), took - asked);
    let error = said / left - 1.0;
    println!(
        "{bottleneck:?}, {writes_per_second:2} writes/s: took {took:5.1} s; at {asked:4.1} s it said {said:5.1} s \
         with {left:5.1} s left ({:+.1}%)",
        error * 100.0
    );
    error
}

fn is_behind(forecast: &Value) -> bool {
    !matches!(forecast["outlook"].as_str(), Some("caught_up" | "keeping_up"))
}
