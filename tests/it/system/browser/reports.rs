//! Tests the HTML reports of `replay` and `sweep`.

use std::collections::BTreeSet;
use std::path::Path;

use ioregime::experiment::sweep::SweepReport;
use ioregime::output::experiment_report::build_sweep_document;
use ioregime::output::html::report::render_report_page;
use serde_json::json;
use tempfile::TempDir;

use super::*;

/// Runs `ioregime replay RECORDING_PATH --html`, and returns the URL of the report in `directory`.
fn write_report(recording_path: impl AsRef<Path>, directory: &TempDir) -> String {
    let report_path = directory.path().join("report.html");
    let mut command = create_command();
    run_command(
        command
            .current_dir(get_project_path(""))
            .arg("replay")
            .arg(recording_path.as_ref())
            .arg("--html")
            .arg(&report_path),
    );
    format!("file://{}", report_path.display())
}

fn open_report(recording_path: &str) -> Browser {
    Browser::open_url(&write_report(recording_path, &create_temp_dir()))
}

#[test]
#[ignore = "requires chromium"]
fn report_at_each_width_and_color_scheme_fits_and_draws_plots() {
    let mut browser = open_report("recordings/lustre-client-storage.tar.zst");
    assert_page_fits_viewports(&mut browser);
    let plot_count = browser.evaluate_script(
        "[...document.querySelectorAll('figure')].filter(figure =>
            [...figure.querySelectorAll('path:not(.grid)')].some(path => path.getBoundingClientRect().width > 40)).length",
    );
    assert_eq!(plot_count, 6);
}

#[test]
#[ignore = "requires chromium"]
fn report_arrow_keys_reach_every_second_with_its_evidence() {
    let snapshots = replay_snapshots(FAULTS_RECORDING_PATH);
    let mut browser = open_report(FAULTS_RECORDING_PATH);
    browser.tab_to_element("#time-slider");
    assert_contains(&browser.read_text("#inspector"), "stalled on lustre-OST0000, no response");
    browser.press_key("Home");
    for snapshot in &snapshots {
        let verdict = &snapshot.assessment.verdict;
        let time = jiff::Timestamp::from_millisecond(verdict.time_ms).unwrap().strftime("%Y-%m-%d %H:%M:%S");
        let text = browser.read_text("#inspector");
        assert_contains(&text, &format!("{time} UTC {}", verdict.regime));
        assert_contains(&text, &verdict.evidence);
        browser.press_key("ArrowRight");
    }
    browser.press_key("PageUp");
    browser.press_key("PageUp");
    assert_contains(&browser.read_text("#inspector"), "17:49:55 UTC stalled");
    assert_contains(browser.evaluate_script("document.activeElement.ariaValueText").as_str().unwrap(), "17:49:55");
}

#[test]
#[ignore = "requires chromium"]
fn report_pointer_previews_second_and_click_pins_it() {
    let mut browser = open_report(FAULTS_RECORDING_PATH);
    let initial_text = browser.read_text("#inspector");
    // The recording has 169 samples, and sample 42 is at 17:48:47.
    let width_fraction = 42.5 / 169.0;
    for selector in ["#time-slider", ".time-series .area"] {
        browser.move_pointer(selector, width_fraction);
        let text = browser.read_text("#inspector");
        for expected in ["17:48:47 UTC iops on lustre-OST0002", "waiting tasks 4 ", "ops/s 5 ", "latency 549 ms"] {
            assert_contains(&text, expected);
        }
        browser.move_pointer("h1", 0.5);
        assert_eq!(browser.read_text("#inspector"), initial_text);
    }
    browser.click_element("#time-slider", width_fraction);
    browser.move_pointer("h1", 0.5);
    assert_contains(&browser.read_text("#inspector"), "17:48:47 UTC");
    browser.press_key("Escape");
    assert_eq!(browser.read_text("#inspector"), initial_text);
}

#[test]
#[ignore = "requires chromium"]
fn report_of_network_incident_plots_and_names_link() {
    let mut browser = open_report("recordings/host-link.tar.zst");
    let legend = browser.read_text("figure:has([aria-label=Throughput]) figcaption");
    assert_contains(&legend, "loop26 veth0");
    assert!(!browser.read_text("main").contains("worst resource"));
    browser.click_element("#episodes tr:has(.network) a", 0.5);
    let text = browser.read_text("#inspector");
    assert_contains(&text, "network on veth0");
    assert_contains(&text, "Limiting link veth0 throughput 11 MiB/s utilization 96%");
}

#[test]
#[ignore = "requires chromium"]
fn report_changes_have_headings_dates_and_values_of_own_load() {
    let mut browser = open_report(FAULTS_RECORDING_PATH);
    assert_eq!(browser.list_texts("#episodes th"), ["start", "duration", "regime", "resource", "details"]);
    let rows = browser.list_texts("#episodes tbody tr");
    assert!(rows.iter().all(|row| row.starts_with("2027-01-02 17:")), "expected a date in each of {rows:?}");
    // Three tasks wait in the last four seconds of this episode, because the stall that follows it has begun.
    let row_before_stall = rows.iter().find(|row| row.contains("17:49:48 UTC")).unwrap();
    assert_contains(row_before_stall, "7 s healthy 0.12 tasks waiting at 17:49:48");
}

#[test]
#[ignore = "requires chromium"]
fn report_labels_sections_of_one_second_and_defines_terms() {
    let mut browser = open_report(FAULTS_RECORDING_PATH);
    assert_contains(&browser.read_text("header"), "2027-01-02 17:48:05 UTC to 2027-01-02 17:50:53 UTC");
    assert_contains(&browser.read_text("#verdict"), "One second of the worst episode, at 2027-01-02 17:50:10 UTC");
    let headings = browser.list_texts("h2");
    for section in ["Resources", "Canaries"] {
        assert!(headings.contains(&format!("{section} at 17:50:10 only")), "{headings:?}");
    }
    let defined_terms = browser.list_texts("#terms dt");
    let used_terms = browser.list_texts("#resources th, .legend .regime");
    assert!(used_terms.len() > 10 && used_terms.iter().all(|term| defined_terms.contains(term)), "{used_terms:?}");
}

#[test]
#[ignore = "requires chromium"]
fn report_of_truncated_or_corrupt_recording_says_so() {
    let directory = create_temp_dir();
    let path = directory.path().join("partial.tar.zst");
    let mut browser = open_report(FAULTS_RECORDING_PATH);
    assert_eq!(browser.read_text("#incomplete"), "");
    let archive = zstd::decode_all(&std::fs::read(get_project_path(FAULTS_RECORDING_PATH)).unwrap()[..]).unwrap();
    let first_half = zstd::encode_all(&archive[..archive.len() / 2 + 1], 1).unwrap();
    for (suffix, expected) in [("", "the file is truncated"), ("not a zstd frame", "the recording is corrupt after")] {
        std::fs::write(&path, [&first_half, suffix.as_bytes()].concat()).unwrap();
        browser.load_url(&write_report(&path, &directory));
        assert_contains(&browser.read_text("#incomplete"), &format!("This report is incomplete: {expected}"));
    }
}

#[test]
#[ignore = "requires chromium"]
fn report_without_javascript_shows_changes_and_hides_controls() {
    let directory = create_temp_dir();
    let mut browser = Browser::open_url("about:blank");
    browser.call_method("Emulation.setScriptExecutionDisabled", json!({ "value": true }));
    browser.load_url(&write_report(FAULTS_RECORDING_PATH, &directory));
    assert_contains(&browser.read_text("#episodes"), "Check whether server 10.77.0.1@tcp is down");
    assert_eq!(browser.list_texts("figure").len(), 6);
    assert_eq!(browser.list_texts("#time-slider, #inspector, #slider-help"), [""; 0]);
}

#[test]
#[ignore = "requires chromium"]
fn sweep_report_gives_each_line_own_color_and_defines_terms() {
    let fixture = std::fs::read_to_string(get_project_path("tests/data/golden/sweep-complete.json")).unwrap();
    let mut report: SweepReport = serde_json::from_str(&fixture).unwrap();
    let [direct_point, staged_point] = report.points.clone().try_into().unwrap();
    report.points.clear();
    for (mut point, buffer_sizes) in [(direct_point, &[4096, 8192, 16384, 32768, 65536][..]), (staged_point, &[4096])] {
        for &buffer_bytes in buffer_sizes {
            point.buffer_bytes = buffer_bytes;
            report.points.push(point.clone());
        }
    }
    let server = PageServer::start_with_body(render_report_page(&build_sweep_document(&report)));
    let mut browser = Browser::open_url(&server.url);
    let list_styles = |browser: &mut Browser, property: &str| -> Vec<String> {
        let paths = "[...document.querySelector('figure').querySelectorAll('path:not(.grid)')]";
        serde_json::from_value(
            browser.evaluate_script(&format!("{paths}.map(path => getComputedStyle(path).{property})")),
        )
        .unwrap()
    };
    for is_dark in [false, true] {
        browser.set_viewport(1280, is_dark);
        assert_eq!(BTreeSet::from_iter(list_styles(&mut browser, "stroke")).len(), 6);
    }
    assert_eq!(BTreeSet::from_iter(list_styles(&mut browser, "strokeDasharray")).len(), 4);
    browser.move_pointer(".key.third", 0.5);
    assert_eq!(list_styles(&mut browser, "opacity").iter().filter(|opacity| *opacity == "1").count(), 1);
    assert_contains(&browser.read_text("#terms"), "efficiency The share of a job's wall time");
    assert_page_fits_viewports(&mut browser);
}
