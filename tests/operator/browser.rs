//! Headless Chromium, driven through WebDriver. It can reach nothing but 127.0.0.1.

use std::process::{Command, Stdio};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let (port, profile) = (free_port(), scratch_dir());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("TMPDIR", profile.path()).stdout(Stdio::null());
        let (driver, base) = (spawn(&mut command), format!("http://127.0.0.1:{port}"));
        eventually_ok("chromedriver serves", || try_send(client().get(format!("{base}/status"))));
        let arguments = [
            "--headless",
            // The sandbox cannot start as root, or in most containers.
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1320,1000",
        ];
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "ALL"}});
        let made =
            post(&format!("{base}/session"), json!({"capabilities": {"alwaysMatch": wanted}}));
        let session = format!("{base}/session/{}", made["sessionId"].as_str().unwrap());
        let browser = Self { session, _driver: driver, _profile: profile };
        browser.command("url", json!({ "url": url }));
        browser
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until the element shows `text`.
    #[track_caller]
    pub fn expect(&self, selector: &str, text: &str) {
        eventually_ok(&format!("{selector} shows {text:?}"), || {
            let shown =
                self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector)));
            shown.as_str().is_some_and(|shown| shown.contains(text)).then_some(()).ok_or(shown)
        });
    }

    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key})));
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.command("actions", json!({ "actions": [keyboard] }));
    }

    pub fn set_scheme(&self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features);
    }

    /// The whole page, as a PNG.
    pub fn screenshot(&self) -> Vec<u8> {
        let mut clip = self.devtools("Page.getLayoutMetrics", json!({}))["cssContentSize"].take();
        clip["scale"] = 1.into();
        let shot = self.devtools(
            "Page.captureScreenshot",
            json!({"captureBeyondViewport": true, "clip": clip}),
        );
        STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }

    /// Script errors, failed requests and breaches of the page's policy.
    pub fn errors(&self) -> Vec<Value> {
        let entries = self.command("se/log", json!({"type": "browser"}));
        entries
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["level"] == "SEVERE")
            .cloned()
            .collect()
    }

    fn devtools(&self, method: &str, parameters: Value) -> Value {
        self.command("goog/cdp/execute", json!({"cmd": method, "params": parameters}))
    }

    fn command(&self, name: &str, body: Value) -> Value {
        post(&format!("{}/{name}", self.session), body)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        try_send(client().delete(&self.session)).ok();
    }
}

fn post(url: &str, body: Value) -> Value {
    send(client().post(url).json(&body)).expect(200).json()["value"].take()
}
