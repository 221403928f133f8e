//! How soon a dead link shows, and how soon traffic resumes.

use std::time::{Duration, Instant};

use crate::support::{eventually, pair_across_wan, settle};

#[test]
#[ignore = "measures time; run bin/endurance dead_link"]
fn dead_link() {
    let (mut london, mut paris, wan) = pair_across_wan();
    london.start_hooked("load");
    paris.start_hooked("load");
    // The outages end at different points of the daemons' back-off.
    for outage in [12, 25, 61].map(Duration::from_secs) {
        settle(&[&london, &paris]);
        let (cut, key) = (Instant::now(), outage.as_secs().to_string());
        wan.black_hole();
        london.put("load", &format!("from-london-{key}"), "value");
        paris.put("load", &format!("from-paris-{key}"), "value");
        for (site, peer) in [(&london, &paris), (&paris, &london)] {
            eventually("it shows", || {
                !site.is_healthy() && site.link_status(peer)["reachable"] == false
            });
        }
        let noticed = cut.elapsed();

        std::thread::sleep(outage.saturating_sub(noticed));
        let healed = Instant::now();
        wan.heal();
        eventually("both writes arrive", || {
            paris.get("load", &format!("from-london-{key}")).is_some()
                && london.get("load", &format!("from-paris-{key}")).is_some()
        });
        let resumed = healed.elapsed();
        println!("outage of {outage:?}: shown after {noticed:.1?}, resumed after {resumed:.1?}");
        assert!(noticed < Duration::from_secs(30) && resumed < Duration::from_secs(5));
    }
}
