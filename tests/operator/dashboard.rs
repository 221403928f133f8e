//! The dashboard, in a real browser.

use std::{path::Path, thread, time::Duration};

use serde_json::json;

use crate::{
    browser::{Browser, ENTER, TAB},
    send_rubbish,
    support::*,
};

/// The lowest contrast between any text and what lies behind it, as WCAG defines it.
const LOWEST_CONTRAST: &str = r#"(() => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminance = (colour) => {
        pen.fillStyle = colour;
        pen.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((byte) => ((byte / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (node) => {
        const colour = getComputedStyle(node).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
    };
    const texts = [...document.body.querySelectorAll("*")].filter((node) => node.firstChild?.data?.trim());
    return Math.min(...texts.map((node) => {
        const style = getComputedStyle(node);
        const ratio = luminance(node.tagName === "text" ? style.fill : style.color) / luminance(behind(node));
        return Math.max(ratio, 1 / ratio);
    }));
})()"#;

fn open(site: &Site) -> Browser {
    Browser::open(&format!("http://rabl:{}@127.0.0.1:{}/", site.token(), site.admin_port))
}

/// Leaves `value` in the conflict log.
fn lose_conflict(loser: &Site, winner: &Site, bucket: &str, key: &str, value: &str) {
    winner.ctl(&["stop"]).ok();
    loser.put(bucket, key, value);
    winner.put(bucket, key, "the later write");
    winner.ctl(&["start"]).ok();
    settle(&[loser, winner]);
}

#[test]
fn it_shows_a_site_as_text_and_is_driven_by_keyboard() {
    const MARKUP: &str = "<img src=x onerror=alert(1)>";
    let (mut london, paris) = running_pair("users");
    lose_conflict(&london, &paris, "users", MARKUP, "<b>bold</b>");
    send_rubbish(&paris, &london, &["rubbish"]);
    let page = open(&london);
    page.expect("#flow", "1 of 1 links");
    page.expect("#conflicts", &format!("users/{MARKUP}"));
    page.expect("#conflicts", "<b>bold</b>");
    page.expect("#parked", "not a rabl message");
    page.expect(".link .commit_to_receipt", "p99");
    assert_ne!(page.evaluate("document.querySelectorAll('.link .bar').length"), 0);

    page.press(&TAB.repeat(3));
    assert_eq!(page.evaluate("document.activeElement.ariaLabel"), format!("Stop {}", paris.name));
    page.press(ENTER);
    page.expect(".link .producer", "stopped");
    assert_eq!(london.producer_state(&paris), "stopped");
    london.put("users", "ada", "Lovelace");
    page.expect("#eta", "Not catching up");
    page.expect("#behind", "1");
    page.press(ENTER);
    page.expect(".link .outlook", "caught up");
    assert_eq!(paris.get_text("users", "ada").unwrap(), "Lovelace");

    page.press(&format!("{TAB}{MARKUP}{ENTER}"));
    page.expect("#hooks ul", MARKUP);
    assert_eq!(london.json(&["hooks"])[0]["bucket"], MARKUP);
    assert_eq!(page.evaluate("document.querySelectorAll('main img, td b').length"), 0);

    let backgrounds = ["light", "dark"].map(|scheme| {
        page.set_scheme(scheme);
        let contrast = page.evaluate(LOWEST_CONTRAST).as_f64().unwrap();
        assert!(contrast >= 4.5, "{scheme}: {contrast}");
        page.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);
    let hosts = "[...new Set(performance.getEntriesByType('resource').map(({ name }) => new URL(name).origin))]";
    assert_eq!(page.evaluate(hosts), json!([london.admin_url("")]));
    assert_eq!(json!(page.errors()), json!([]));

    london.terminate();
    page.expect("#health", "unreachable");
    london.start();
    page.expect("#health", "healthy");
}

#[test]
#[ignore = "it takes a minute, and redraws the pictures in docs/"]
fn screenshots() {
    let broker = Broker::start();
    let mut sites = ["london", "paris", "sydney"].map(|name| {
        let mut site = Site::on(name, &broker.url);
        site.name = name.into();
        site.set("cluster_name", name);
        site
    });
    let [london, paris, sydney] = &mut sites;
    link(london, paris);
    link(london, sydney);
    link(paris, sydney);
    for site in [&mut *london, paris, sydney] {
        site.start_hooked("orders").ctl(&["add-hook", "users"]).ok();
    }
    lose_conflict(paris, london, "users", "ada", r#"{"plan":"free"}"#);
    lose_conflict(london, paris, "users", "grace", r#"{"city":"Arlington"}"#);
    let page = open(london);
    let _loads = [Load::start(&[london], "orders", 400), Load::start(&[paris], "users", 150)];
    thread::sleep(Duration::from_secs(15));
    london.ctl(&["stop", "sydney"]).ok();
    thread::sleep(Duration::from_secs(20));
    let behind = london.link_status(sydney)["producer"]["backlog_bytes"].as_u64().unwrap();
    london.ctl(&["bandwidth", "sydney", &(behind / 12).to_string()]).ok();
    london.ctl(&["start", "sydney"]).ok();
    thread::sleep(Duration::from_secs(14));
    for scheme in ["light", "dark"] {
        page.set_scheme(scheme);
        let file =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("docs/dashboard-{scheme}.png"));
        std::fs::write(file, page.screenshot()).unwrap();
    }
}
