//! When a link will catch up. No I/O: time is an argument.
//!
//! A backlog falls in steps, one for each receipt, and rises with every write. Measuring from step
//! to step takes the sawtooth out, however slow the link. The measure starts at the backlog's
//! recent peak, so that a burst of writes that has ended does not count as one that goes on.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// With nothing older than this outstanding, a backlog is only what is on its way.
const KEEPING_UP_SECONDS: f64 = 1.0;
/// A link that has just begun to flow first empties its queue, at a rate that does not last.
const WARM_UP_SECONDS: f64 = 1.0;
const MIN_MEASURE_SECONDS: f64 = 2.0;
const WINDOW_SECONDS: f64 = 30.0;
/// A slow link keeps this many steps even if they are older than the window.
const MIN_STEPS: usize = 4;
const MAX_PAIRED_STEPS: usize = 24;
const MIN_STALL_SECONDS: f64 = 5.0;
/// A smaller gain on the writes, as a share of their rate, is noise.
const MIN_GAIN: f64 = 0.02;

/// A link at one moment. Amounts are in any one unit of work.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub seconds: f64,
    /// Connected, heard and not stopped.
    pub flowing: bool,
    /// All that was ever logged for peers.
    pub written: f64,
    pub backlog: f64,
    /// Changes with every receipt.
    pub receipts: u64,
    pub lag_seconds: f64,
    pub sync_owed: bool,
    /// What was measured under another limit no longer holds.
    pub bandwidth: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outlook {
    CaughtUp,
    KeepingUp,
    Measuring,
    CatchingUp,
    NotCatchingUp,
    /// The log does not name all that is missing, so its amount is unknown.
    Syncing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub outlook: Outlook,
    /// How much the peer has of what was written since it last kept up.
    pub percent_complete: Option<f64>,
    pub eta_99_seconds: Option<f64>,
    pub eta_seconds: Option<f64>,
}

#[derive(Debug, Default)]
pub struct Forecaster {
    /// The samples at which the peer was seen to have applied more.
    steps: VecDeque<Sample>,
    previous: Option<Sample>,
    /// What the peer had when it last kept up.
    baseline: f64,
    flowing_since: f64,
}

impl Sample {
    fn keeps_up(&self) -> bool {
        self.backlog == 0.0 || (self.flowing && self.lag_seconds < KEEPING_UP_SECONDS)
    }
}

impl Forecaster {
    pub fn observe(&mut self, now: Sample) {
        let previous = self.previous.replace(now);
        if previous.is_none() || now.keeps_up() {
            self.baseline = now.written - now.backlog;
        }
        let goes_on = |previous: &Sample| {
            previous.flowing
                && now.flowing
                && previous.bandwidth == now.bandwidth
                && now.backlog > 0.0
        };
        let Some(previous) = previous.filter(goes_on) else {
            self.flowing_since = now.seconds;
            return self.steps.clear();
        };
        let stepped = now.receipts != previous.receipts || now.backlog < previous.backlog;
        if !stepped || now.seconds - self.flowing_since < WARM_UP_SECONDS {
            return;
        }
        self.steps.push_back(now);
        while self.steps.len() > MIN_STEPS && now.seconds - self.steps[0].seconds > WINDOW_SECONDS {
            self.steps.pop_front();
        }
    }

    pub fn forecast(&self, now: &Sample) -> Forecast {
        let total = (now.written - self.baseline).max(now.backlog);
        let is_known = !now.sync_owed && total > 0.0;
        let percent_complete = is_known.then(|| 100.0 * (1.0 - now.backlog / total));
        let without_eta = |outlook| Forecast {
            outlook,
            percent_complete,
            eta_99_seconds: None,
            eta_seconds: None,
        };
        let level = |outlook, percent_complete| Forecast {
            outlook,
            percent_complete,
            eta_99_seconds: Some(0.0),
            eta_seconds: Some(0.0),
        };
        if now.backlog == 0.0 && !now.sync_owed {
            return level(Outlook::CaughtUp, Some(100.0));
        } else if !now.flowing {
            return without_eta(Outlook::NotCatchingUp);
        } else if now.sync_owed {
            return without_eta(Outlook::Syncing);
        } else if now.keeps_up() {
            return level(Outlook::KeepingUp, None);
        } else if self.has_stalled(now) {
            return without_eta(Outlook::NotCatchingUp);
        }
        let stretch = self.stretch();
        let [first, .., last] = stretch[..] else {
            return without_eta(Outlook::Measuring);
        };
        let write_rate = (last.written - first.written) / (last.seconds - first.seconds);
        let gain_rate = median_gain_rate(&stretch);
        if gain_rate <= write_rate * MIN_GAIN {
            return without_eta(Outlook::NotCatchingUp);
        }
        let from_now = |seconds: f64| Some((seconds - (now.seconds - last.seconds)).max(0.0));
        // The last hundredth grows with the writes.
        let until_99 = (last.backlog - 0.01 * total) / (gain_rate + 0.01 * write_rate);
        Forecast {
            outlook: Outlook::CatchingUp,
            percent_complete,
            eta_99_seconds: from_now(until_99),
            eta_seconds: from_now(last.backlog / gain_rate),
        }
    }

    /// Whether a step is long overdue, by this link's own pace.
    fn has_stalled(&self, now: &Sample) -> bool {
        let latest = self.steps.back().map_or(self.flowing_since, |step| step.seconds);
        let earlier = self.steps.iter().rev().skip(1).take(MIN_STEPS - 1).next_back();
        let patience = latest - earlier.map_or(self.flowing_since, |step| step.seconds);
        now.seconds - latest > patience.max(MIN_STALL_SECONDS) * 1.5
    }

    /// The steps to measure: from the peak, or from as far back as is needed. Empty if there are too few.
    fn stretch(&self) -> Vec<&Sample> {
        let peak = self.steps.iter().max_by(|one, other| one.backlog.total_cmp(&other.backlog));
        let start = peak.zip(self.steps.back()).and_then(|(peak, last)| {
            let latest_start = peak.seconds.min(last.seconds - MIN_MEASURE_SECONDS);
            self.steps.iter().rposition(|step| step.seconds <= latest_start)
        });
        self.steps.range(start.unwrap_or(self.steps.len())..).collect()
    }
}

/// The median over all pairs of steps (Theil and Sen's estimator), which receipts that were held
/// up and then came in a bunch do not sway.
fn median_gain_rate(steps: &[&Sample]) -> f64 {
    let steps: &Vec<_> = &steps.iter().step_by(steps.len().div_ceil(MAX_PAIRED_STEPS)).collect();
    let pairs = (0..steps.len())
        .flat_map(|later| (0..later).map(move |earlier| (steps[earlier], steps[later])));
    let mut rates: Vec<_> = pairs
        .map(|(earlier, later)| {
            (earlier.backlog - later.backlog) / (later.seconds - earlier.seconds)
        })
        .collect();
    let middle = rates.len() / 2;
    *rates.select_nth_unstable_by(middle, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::{Outlook::*, *};

    const TICK: f64 = 0.25;

    /// A link that sends `drain` a second, in parcels that are each receipted whole.
    struct Model {
        forecaster: Forecaster,
        now: Sample,
        drain: f64,
        parcel: f64,
        writes: f64,
        credit: f64,
        jitter: fastrand::Rng,
    }

    impl Model {
        /// A link that was down while `backlog` was written, and has just come back.
        fn behind(backlog: f64, drain: f64, writes: f64) -> Self {
            let mut forecaster = Forecaster::default();
            forecaster.observe(Sample::default());
            let now = Sample {
                flowing: true,
                written: backlog,
                backlog,
                lag_seconds: 60.0,
                ..Sample::default()
            };
            let jitter = fastrand::Rng::with_seed(7);
            Self { forecaster, now, drain, parcel: drain / 10.0, writes, credit: 0.0, jitter }
        }

        fn run(&mut self, seconds: f64) -> Forecast {
            for _ in 0..(seconds / TICK) as usize {
                self.now.seconds += TICK;
                let written = self.writes * TICK * (0.9 + 0.2 * self.jitter.f64());
                self.now.written += written;
                self.credit += self.drain * TICK;
                let parcels = (self.credit / self.parcel).floor();
                self.credit -= parcels * self.parcel;
                self.now.receipts += parcels as u64;
                self.now.backlog = (self.now.backlog + written - parcels * self.parcel).max(0.0);
                self.forecaster.observe(self.now);
            }
            self.forecaster.forecast(&self.now)
        }

        fn seconds_until(&mut self, done: impl Fn(Forecast) -> bool) -> f64 {
            let start = self.now.seconds;
            while !done(self.run(TICK)) {}
            self.now.seconds - start
        }

        #[track_caller]
        fn assert_comes_true(&mut self, forecast: Forecast) {
            let until_99 = self.seconds_until(|now| now.percent_complete >= Some(99.0));
            let until_100 = until_99 + self.seconds_until(|now| now.outlook == CaughtUp);
            for (said, took) in
                [(forecast.eta_99_seconds, until_99), (forecast.eta_seconds, until_100)]
            {
                assert!(
                    (said.unwrap() / took - 1.0).abs() < 0.1,
                    "{forecast:?}, and it took {took}"
                );
            }
        }
    }

    #[test]
    fn the_eta_a_fifth_of_the_way_in_comes_true() {
        for seconds in [30.0, 90.0, 180.0] {
            for writes in [0.0, 300.0, 600.0] {
                let mut link = Model::behind((1000.0 - writes) * seconds, 1000.0, writes);
                let forecast = link.run(seconds / 5.0);
                link.assert_comes_true(forecast);
            }
        }
    }

    #[test]
    fn receipts_that_come_in_a_bunch_do_not_raise_the_rate() {
        let mut link = Model::behind(30_000.0, 1000.0, 0.0);
        link.drain = 100.0;
        link.run(1.5);
        link.drain = 1000.0;
        link.credit += 1350.0;
        let forecast = link.run(4.5);
        link.assert_comes_true(forecast);
    }

    #[test]
    fn a_slow_link_is_measured_from_step_to_step() {
        let mut link = Model::behind(600_000.0, 1000.0, 200.0);
        link.parcel = 20_000.0;
        link.run(45.0);
        (0..100).for_each(|_| assert_eq!(link.run(1.0).outlook, CatchingUp));
        let forecast = link.run(1.0);
        link.assert_comes_true(forecast);
    }

    #[test]
    fn writes_that_match_or_outrun_the_link_are_not_caught_up_with() {
        for writes in [1050.0, 5000.0] {
            let mut link = Model::behind(10_000.0, 1000.0, writes);
            link.run(10.0);
            for _ in 0..200 {
                let forecast = link.run(TICK);
                assert_eq!((forecast.outlook, forecast.eta_seconds), (NotCatchingUp, None));
            }
        }
    }

    #[test]
    fn a_burst_that_has_ended_is_not_projected() {
        let mut link = Model::behind(100.0, 1000.0, 5000.0);
        link.run(10.0);
        link.writes = 0.0;
        let forecast = link.run(3.0);
        link.assert_comes_true(forecast);
    }

    #[test]
    fn a_new_limit_is_measured_afresh() {
        let mut link = Model::behind(100_000.0, 1000.0, 0.0);
        link.run(20.0);
        (link.drain, link.now.bandwidth) = (2000.0, Some(2000));
        assert_eq!(link.run(1.0).outlook, Measuring);
        let forecast = link.run(4.0);
        link.assert_comes_true(forecast);
    }

    #[test]
    fn a_stalled_or_stopped_link_has_no_eta() {
        let mut link = Model::behind(100_000.0, 1000.0, 0.0);
        assert_eq!(link.run(25.0).outlook, CatchingUp);
        link.drain = 0.0;
        assert_eq!(link.run(8.0).outlook, NotCatchingUp);
        link.now.flowing = false;
        let forecast = link.run(TICK);
        assert_eq!((forecast.outlook, forecast.percent_complete), (NotCatchingUp, Some(25.0)));
    }

    #[test]
    fn an_empty_log_is_not_complete_while_a_sync_is_owed() {
        let mut link = Model::behind(0.0, 1000.0, 0.0);
        assert_eq!(link.run(1.0).percent_complete, Some(100.0));
        link.now.sync_owed = true;
        let forecast = link.run(1.0);
        assert_eq!((forecast.outlook, forecast.percent_complete), (Syncing, None));
    }

    #[test]
    fn what_is_merely_on_its_way_is_no_alarm() {
        let mut link = Model::behind(500.0, 1000.0, 1000.0);
        link.now.lag_seconds = 0.01;
        assert_eq!(link.run(10.0).outlook, KeepingUp);
    }
}
