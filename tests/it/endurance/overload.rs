//! Exceeds the daemon's connection limit, and checks that sampling and scraping continue in bounded memory.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

const IDLE_CONNECTION_COUNT: usize = 1000;
const SCRAPER_COUNT: usize = 200;

/// The number of scrapes that returned HTTP status 200 (`successes`), and of all other scrapes (`failures`).
#[derive(Debug, Default)]
pub struct ScrapeCounts {
    successes: u64,
    failures: u64,
}

/// Requests `/metrics` from `address` on a new connection, and returns whether the status is 200.
fn request_metrics(address: &str) -> io::Result<bool> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: a\r\nAccept-Encoding: gzip\r\nConnection: close\r\n\r\n")?;
    let mut response = Vec::new();
    stream.read_to_end(&mut response)?;
    Ok(response.starts_with(b"HTTP/1.1 200"))
}

/// Scrapes `address` at least once, and then every `scrape_interval` until `is_stopped` is set.
fn scrape_until_stopped(address: &str, scrape_interval: Duration, is_stopped: &AtomicBool) -> ScrapeCounts {
    let mut counts = ScrapeCounts::default();
    loop {
        match request_metrics(address) {
            Ok(true) => counts.successes += 1,
            Ok(false) | Err(_) => counts.failures += 1,
        }
        if is_stopped.load(Ordering::Relaxed) {
            return counts;
        }
        sleep(scrape_interval);
    }
}

/// Calls `action` while `IDLE_CONNECTION_COUNT` idle connections and `SCRAPER_COUNT` scrapers load `address`.
///
/// Asserts that each scraper receives at least one HTTP 200 response, and returns the sum of their `ScrapeCounts`.
pub fn run_under_overload(address: &str, scrape_interval: Duration, action: impl FnOnce()) -> ScrapeCounts {
    let hard_limit = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: hard_limit, maximum: hard_limit }).unwrap();
    let _idle_connections: Vec<_> = (0..IDLE_CONNECTION_COUNT).map(|_| TcpStream::connect(address).unwrap()).collect();
    let is_stopped = AtomicBool::new(false);
    let scraper_counts: Vec<_> = scope(|scope| {
        let scrapers: Vec<_> = (0..SCRAPER_COUNT)
            .map(|_| scope.spawn(|| scrape_until_stopped(address, scrape_interval, &is_stopped)))
            .collect();
        // `scope` joins the scrapers, so they must also stop if `action` panics.
        let result = catch_unwind(AssertUnwindSafe(action));
        is_stopped.store(true, Ordering::Relaxed);
        result.unwrap_or_else(|payload| resume_unwind(payload));
        scrapers.into_iter().map(|scraper| scraper.join().unwrap()).collect()
    });
    assert!(
        scraper_counts.iter().all(|counts| counts.successes > 0),
        "expected at least 1 HTTP 200 response per scraper, got {scraper_counts:?}"
    );
    ScrapeCounts {
        successes: scraper_counts.iter().map(|counts| counts.successes).sum(),
        failures: scraper_counts.iter().map(|counts| counts.failures).sum(),
    }
}

#[test]
fn daemon_under_overload_keeps_sampling_and_serving_in_bounded_memory() {
    let root_directory = unpack_archive(&get_project_path("tests/data/live-2.17-client.tar.zst"));
    // Each sample counts the unparsable line once, so `source_bad_lines_total` is the number of samples.
    write_file(root_directory.path().join("proc/diskstats"), &(format_diskstats_line("sda", 1, 1, 0, 1) + "garbage\n"));
    let daemon =
        DaemonProcess::start_with_options("canary = []", |command| command.arg("--root").arg(root_directory.path()));
    let read_sample_count = || daemon.scrape_metrics().get_value("source_bad_lines_total", &["source=disk"]);
    let initial_kib = daemon.read_status_kib("RssAnon");
    let mut peak_kib = initial_kib;

    let counts = run_under_overload(&daemon.address, Duration::from_millis(50), || {
        let required_samples = get_soak_duration(8).as_secs();
        let final_sample_count = read_sample_count() + required_samples as f64;
        let description = format!("the daemon collects {required_samples} samples under overload");
        wait_until(&description, required_samples + CONDITION_TIMEOUT_SECONDS, || {
            let descriptor_count = daemon.count_descriptors();
            assert!(
                descriptor_count < 300,
                "the daemon has {descriptor_count} open file descriptors, expected fewer than 300"
            );
            peak_kib = peak_kib.max(daemon.read_status_kib("RssAnon"));
            read_sample_count() >= final_sample_count
        });
    });

    assert!(
        peak_kib - initial_kib < 10 << 10,
        "RssAnon grew from {initial_kib} KiB to {peak_kib} KiB, expected an increase below 10 MiB"
    );
    assert!(
        counts.failures <= counts.successes / 100,
        "expected at most 1 failure per 100 successful scrapes, got {counts:?}"
    );
}
