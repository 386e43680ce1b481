//! Tests the HTML reports and the live page in headless Chromium.

mod chromium;
mod live_page;
mod reports;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::ops::ControlFlow;
use std::sync::Arc;

use ioregime::config::Config;
use ioregime::monitor::Snapshot;
use ioregime::monitor::history::RegimeHistory;
use ioregime::output::html::page::render_page;
use ioregime::output::status::NodeStatus;
use parking_lot::Mutex;

use crate::support::*;
use chromium::Browser;

/// A Lustre client: `iops` from sample 37 to 69 and from 71 to 102, and `stalled` from sample 110 to 135.
const FAULTS_RECORDING_PATH: &str = "recordings/lustre-client-faults.tar.zst";

fn replay_snapshots(recording_path: &str) -> Vec<Snapshot> {
    let mut snapshots = Vec::new();
    let file = std::fs::File::open(get_project_path(recording_path)).unwrap();
    let collect_snapshot = |snapshot| {
        snapshots.push(snapshot);
        ControlFlow::Continue(())
    };
    ioregime::recording::replay_recording(file, collect_snapshot).unwrap();
    snapshots
}

/// Renders the page that a daemon serves after `snapshots`. `customize_status` can modify the latest status.
fn render_custom_page(
    snapshots: &[Snapshot],
    is_replay: bool,
    customize_status: impl FnOnce(&mut NodeStatus),
) -> String {
    let mut history = RegimeHistory::default();
    for snapshot in snapshots {
        history.push_snapshot(snapshot);
    }
    let mut status = NodeStatus::new(snapshots.last().unwrap(), &Config::default().get_output_settings(), None);
    customize_status(&mut status);
    render_page("node1", is_replay, &status, &history)
}

fn render_live_page(snapshots: &[Snapshot]) -> String {
    render_custom_page(snapshots, false, |_| {})
}

/// An HTTP server on a loopback port that responds to every request with the current body.
struct PageServer {
    url: String,
    state: Arc<Mutex<ServerState>>,
}

struct ServerState {
    body: String,
    request_count: usize,
}

impl PageServer {
    fn start_with_body(body: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(ServerState { body, request_count: 0 }));
        let server = Self { url, state: state.clone() };
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let header_lines =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                // Chromium also opens connections without sending a request.
                if header_lines.count() > 0 {
                    let mut state = state.lock();
                    state.request_count += 1;
                    write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{}", state.body).ok();
                }
            }
        });
        server
    }

    /// Replaces the body, and waits until the page has processed it, which it has when it sends a second request.
    fn publish_body(&self, body: String) {
        *self.state.lock() = ServerState { body, request_count: 0 };
        wait_until("the page has refreshed twice", CONDITION_TIMEOUT_SECONDS, || self.state.lock().request_count >= 2);
    }
}

/// Asserts that the loaded page has no horizontal overflow and the expected background, at four viewport widths.
#[track_caller]
fn assert_page_fits_viewports(browser: &mut Browser) {
    for (width_px, is_dark) in [(360, false), (760, true), (960, false), (1280, true)] {
        browser.set_viewport(width_px, is_dark);
        let overflow =
            browser.evaluate_script("document.documentElement.scrollWidth - document.documentElement.clientWidth");
        assert_eq!(overflow, 0, "horizontal overflow in pixels at a width of {width_px} px");
        let background = browser.evaluate_script("getComputedStyle(document.body).backgroundColor");
        assert_eq!(background, if is_dark { "rgb(20, 24, 29)" } else { "rgb(255, 255, 255)" });
    }
}
