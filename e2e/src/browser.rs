//! A real headless browser, driven through WebDriver.

use std::process::Command;

use fleet_sandbox::programs::{self, Program};
use fleet_sandbox::{Port, Process};
use serde_json::{Value, json};

use crate::waiting::{PATIENCE, poll};
use crate::{World, block_on, must, until, until_some};

const FIREFOX: Program = Program::new("firefox", "firefox=157.0");
const GECKODRIVER: Program = Program::new("geckodriver", "geckodriver=0.37.1");

/// Chromium if it and its driver are on `PATH`. Else Firefox, which unlike Chromium can be had from conda-forge.
pub struct Browser {
    session: String,
    _driver: Process,
    _ports: [Port; 2],
}

impl Browser {
    #[track_caller]
    pub fn start(world: &World) -> Self {
        let ports = [(); 2].map(|()| Port::reserve().unwrap());
        let [port, nowhere] = ports.each_ref().map(Port::number);
        let home = world.scratch();
        let (mut driver, mut capabilities) = match programs::on_path("chromium").zip(programs::on_path("chromedriver"))
        {
            Some((chromium, driver)) => {
                let mut flags = vec![
                    "--headless",
                    "--disable-gpu",
                    "--disable-quic",
                    "--no-first-run",
                    "--disable-background-networking",
                    "--disable-component-update",
                    "--disable-sync",
                    "--disable-dev-shm-usage",
                    // On a pipe, it ends with its driver.
                    "--remote-debugging-pipe",
                ];
                flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
                (Command::new(driver), json!({"goog:chromeOptions": {"binary": chromium, "args": flags}}))
            }
            None => {
                let firefox = must(programs::find(&FIREFOX));
                // conda-forge's `firefox` is a launcher, which geckodriver does not accept.
                let binary = Some(firefox.with_file_name("FirefoxApp").join("firefox")).filter(|path| path.exists());
                let options = json!({"binary": binary.unwrap_or(firefox), "args": ["-headless"], "prefs": {"network.dns.disabled": true}});
                let mut driver = Command::new(must(programs::find(&GECKODRIVER)));
                driver.arg("--websocket-port=0");
                (driver, json!({"moz:firefoxOptions": options}))
            }
        };
        // Whatever a browser asks of other hosts by itself ends at a closed port of this machine.
        let nowhere = format!("127.0.0.1:{nowhere}");
        capabilities["proxy"] = json!({"proxyType": "manual", "httpProxy": nowhere, "sslProxy": nowhere});
        capabilities["unhandledPromptBehavior"] = "ignore".into();
        driver.arg(format!("--port={port}")).env("HOME", &home).env("TMPDIR", &home);
        let driver = world.spawn(&format!("browser-{port}"), driver);

        let address = format!("http://127.0.0.1:{port}");
        until("the browser's driver answers", || request("GET", &format!("{address}/status"), None).is_ok());
        let session = request(
            "POST",
            &format!("{address}/session"),
            Some(json!({"capabilities": {"alwaysMatch": capabilities}})),
        );
        let session =
            session.unwrap_or_else(|error| panic!("the browser did not start: {error}\n{}", driver.log_tail(20)));
        Self {
            session: format!("{address}/session/{}", session["sessionId"].as_str().unwrap()),
            _driver: driver,
            _ports: ports,
        }
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("url", json!({"url": url})).unwrap();
    }

    /// Runs the body of a function in the page.
    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.post("execute/sync", json!({"script": script, "args": []})).unwrap()
    }

    /// The text that a reader sees in the first element that fits a CSS selector; empty if there is none.
    pub fn text(&self, selector: &str) -> String {
        let script = "const found = document.querySelector(arguments[0]); return found?.checkVisibility() ? found.innerText : ''";
        let text = self.post("execute/sync", json!({"script": script, "args": [selector]}));
        text.unwrap_or_default().as_str().unwrap_or_default().to_owned()
    }

    /// The text of every element that fits a CSS selector.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((found) => found.innerText ?? '')";
        let texts = self.post("execute/sync", json!({"script": script, "args": [selector]}));
        serde_json::from_value(texts.unwrap_or_default()).unwrap_or_default()
    }

    #[track_caller]
    pub fn until_shows(&self, selector: &str, words: &str) {
        let shown = poll(PATIENCE, || self.text(selector).contains(words).then_some(()));
        assert!(shown.is_some(), "{selector} never showed {words:?}");
    }

    /// Clicks the link or button with exactly this text, once there is one.
    #[track_caller]
    pub fn click(&self, label: &str) {
        self.click_within("content", label);
    }

    /// As [`Browser::click`], inside the element with this id.
    #[track_caller]
    pub fn click_within(&self, id: &str, label: &str) {
        // A live page may move between the aim and the click. Only the page knows whether it was hit.
        self.run(
            "sessionStorage.hit = '';
             addEventListener('click', ({target}) => sessionStorage.hit = target.closest('a, button')?.textContent ?? '')",
        );
        let path = format!("//*[@id='{id}']//*[self::a or self::button][normalize-space()='{label}']");
        until(&format!("a click on {path}"), || {
            let hit = self.post("execute/sync", json!({"script": "return sessionStorage.hit.trim()", "args": []}));
            match hit {
                Ok(hit) if hit == label => return true,
                Ok(_) => drop(self.on_element(&path, "click", json!({}))),
                Err(_) => {}
            }
            request("GET", &format!("{}/alert/text", self.session), None).is_ok()
        });
    }

    /// Says yes to the page's question.
    #[track_caller]
    pub fn confirm(&self) {
        until("the page asks", || self.post("alert/accept", json!({})).is_ok());
    }

    /// Types into the field with this label.
    #[track_caller]
    pub fn type_into(&self, label: &str, keys: &str) {
        let path = format!("//*[@aria-label='{label}']");
        until_some(&format!("the field {label}"), || self.on_element(&path, "value", json!({"text": keys})));
    }

    /// None if there is no such element, or if a live page has replaced it between the two steps.
    fn on_element(&self, path: &str, action: &str, body: Value) -> Option<Value> {
        let found = self.post("element", json!({"using": "xpath", "value": path})).ok()?;
        let identifier = found.as_object()?.values().next()?.as_str()?;
        self.post(&format!("element/{identifier}/{action}"), body).ok()
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        request("POST", &format!("{}/{path}", self.session), Some(body))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let address = request("GET", &format!("{}/url", self.session), None).unwrap_or_default();
            eprintln!("--- the browser at {address}\n{}", self.text("body"));
        }
        let _ = request("DELETE", &self.session, None);
    }
}

fn request(method: &str, url: &str, body: Option<Value>) -> Result<Value, String> {
    let request = web_client().request(method.parse().unwrap(), url);
    let request = if let Some(body) = body { request.json(&body) } else { request };
    let answer = block_on(async { request.send().await?.json::<Value>().await });
    let value = answer.map_err(|error| error.to_string())?["value"].take();
    if value["error"].is_string() { Err(value["message"].to_string()) } else { Ok(value) }
}

/// A client for servers on loopback, which follows no redirect and uses no proxy.
pub fn web_client() -> reqwest::Client {
    static CLIENT: std::sync::LazyLock<reqwest::Client> = std::sync::LazyLock::new(|| {
        fleet_runtime::process::install_tls();
        let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        builder.timeout(std::time::Duration::from_secs(PATIENCE)).build().unwrap()
    });
    CLIENT.clone()
}
