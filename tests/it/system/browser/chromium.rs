//! Controls headless Chromium through the DevTools protocol, so that tests send real key and mouse events.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

/// `--remote-debugging-pipe` reads NUL-terminated JSON messages from descriptor 3, and writes them to descriptor 4.
const LAUNCH_SCRIPT: &str = "exec chromium \"$@\" 3<&0 4>&1 </dev/null >/dev/null 2>&1";
const LAUNCH_FLAGS: [&str; 9] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
];

/// A Chromium process with one tab. Dropping the value ends the process.
pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    session_id: Option<Value>,
    request_id: u64,
    _profile_directory: TempDir,
}

impl Browser {
    /// Starts Chromium with a viewport of 1280 by 900 pixels, and loads `url`.
    pub fn open_url(url: &str) -> Self {
        let profile_directory = create_temp_dir();
        let mut command = Command::new("sh");
        command.args(["-c", LAUNCH_SCRIPT, "sh"]).args(LAUNCH_FLAGS);
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.arg(format!("--user-data-dir={}", profile_directory.path().display()));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, messages) = mpsc::channel();
        std::thread::spawn(move || {
            for message in output.split(0).map_while(Result::ok) {
                serde_json::from_slice(&message).map(|message| sender.send(message)).ok();
            }
        });
        let mut browser =
            Self { child, messages, session_id: None, request_id: 0, _profile_directory: profile_directory };
        let target = browser.call_method("Target.createTarget", json!({ "url": "about:blank" }));
        let parameters = json!({ "targetId": target["targetId"], "flatten": true });
        browser.session_id = Some(browser.call_method("Target.attachToTarget", parameters)["sessionId"].take());
        browser.set_viewport(1280, false);
        browser.load_url(url);
        browser
    }

    /// Sends one request of the DevTools protocol, and returns its result.
    #[track_caller]
    pub fn call_method(&mut self, method: &str, parameters: Value) -> Value {
        self.request_id += 1;
        let mut request = json!({ "id": self.request_id, "method": method, "params": parameters });
        if let Some(session_id) = &self.session_id {
            request["sessionId"] = session_id.clone();
        }
        self.child.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut message = match self.messages.recv_timeout(Duration::from_secs(CONDITION_TIMEOUT_SECONDS)) {
                Ok(message) => message,
                Err(error) => panic!("chromium did not respond to {request}: {error}"),
            };
            if message["id"] == self.request_id {
                assert!(message["error"].is_null(), "{request} failed: {message}");
                return message["result"].take();
            }
        }
    }

    /// Navigates to `url`, and waits until the document has loaded.
    pub fn load_url(&mut self, url: &str) {
        self.evaluate_script("window.isPreviousDocument = true");
        self.call_method("Page.navigate", json!({ "url": url }));
        self.wait_for_expression("!window.isPreviousDocument && document.readyState === 'complete'");
    }

    /// Sets the viewport width in pixels and the preferred colour scheme.
    pub fn set_viewport(&mut self, width_px: u32, is_dark: bool) {
        let metrics = json!({ "width": width_px, "height": 900, "deviceScaleFactor": 1, "mobile": false });
        self.call_method("Emulation.setDeviceMetricsOverride", metrics);
        let feature = json!({ "name": "prefers-color-scheme", "value": if is_dark { "dark" } else { "light" } });
        self.call_method("Emulation.setEmulatedMedia", json!({ "features": [feature] }));
    }

    /// Returns the value of the JavaScript `expression`, to which the page's Content-Security-Policy does not apply.
    #[track_caller]
    pub fn evaluate_script(&mut self, expression: &str) -> Value {
        let mut response =
            self.call_method("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }));
        assert!(response["exceptionDetails"].is_null(), "{expression} threw an exception: {response}");
        response["result"]["value"].take()
    }

    /// Waits until the JavaScript `expression` is `true`.
    #[track_caller]
    pub fn wait_for_expression(&mut self, expression: &str) {
        wait_until(expression, CONDITION_TIMEOUT_SECONDS, || self.evaluate_script(expression) == true);
    }

    /// Returns the visible text of each visible element that matches `selector`, with whitespace collapsed.
    #[track_caller]
    pub fn list_texts(&mut self, selector: &str) -> Vec<String> {
        let expression = format!(
            "[...document.querySelectorAll({selector:?})].filter(element => element.checkVisibility())
                .map(element => element.innerText.replace(/\\s+/g, ' ').trim())"
        );
        serde_json::from_value(self.evaluate_script(&expression)).unwrap()
    }

    /// Returns the concatenated result of `list_texts`, which is empty if no matching element is visible.
    #[track_caller]
    pub fn read_text(&mut self, selector: &str) -> String {
        self.list_texts(selector).join(" ")
    }

    /// Presses and releases `key`, which is a value of `KeyboardEvent.key`.
    pub fn press_key(&mut self, key: &str) {
        // Chromium derives the default actions of these keys from the key code and the text.
        let (key_code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ => (0, ""),
        };
        for event_type in ["keyDown", "keyUp"] {
            let event = json!({ "type": event_type, "key": key, "windowsVirtualKeyCode": key_code, "text": text });
            self.call_method("Input.dispatchKeyEvent", event);
        }
    }

    /// Presses Tab until the focused element matches `selector`.
    #[track_caller]
    pub fn tab_to_element(&mut self, selector: &str) {
        let is_reached = (0..50).any(|_| {
            self.press_key("Tab");
            self.has_focus(selector)
        });
        assert!(is_reached, "50 presses of Tab did not focus {selector}");
    }

    /// Returns whether the focused element matches `selector`.
    pub fn has_focus(&mut self, selector: &str) -> bool {
        self.evaluate_script(&format!("document.activeElement.matches({selector:?})")) == true
    }

    /// Moves the pointer to `width_fraction` of the first element that matches `selector`, and returns its coordinates.
    pub fn move_pointer(&mut self, selector: &str, width_fraction: f64) -> Value {
        let mut event = self.evaluate_script(&format!(
            "{{ const element = document.querySelector({selector:?});
                element.scrollIntoView({{ block: 'nearest' }});
                const bounds = element.getBoundingClientRect();
                ({{ x: bounds.x + bounds.width * {width_fraction}, y: bounds.y + bounds.height / 2 }}) }}"
        ));
        event["type"] = "mouseMoved".into();
        self.call_method("Input.dispatchMouseEvent", event.clone());
        event
    }

    /// Clicks at `width_fraction` of the first element that matches `selector`.
    pub fn click_element(&mut self, selector: &str, width_fraction: f64) {
        let position = self.move_pointer(selector, width_fraction);
        for event_type in ["mousePressed", "mouseReleased"] {
            let event = json!({ "type": event_type, "x": position["x"], "y": position["y"], "button": "left", "clickCount": 1 });
            self.call_method("Input.dispatchMouseEvent", event);
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium exits when its input pipe closes. Unlike after SIGKILL, it then removes its temporary files.
        drop(self.child.stdin.take());
        while self.messages.recv_timeout(Duration::from_secs(CONDITION_TIMEOUT_SECONDS)).is_ok() {}
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
