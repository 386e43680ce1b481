//! Tests the page that the daemon and `replay --serve` serve, and its refreshes.

use ioregime::incident::{Incident, Victim};
use ioregime::regime::{Condition, ConditionKind, Consumer, ConsumerKind};
use serde_json::json;

use super::*;

const SELECT_VERDICT_SCRIPT: &str = "getSelection().selectAllChildren(document.querySelector('#verdict dl'))";

/// A browser that shows the live page for a prefix of `FAULTS_RECORDING_PATH`.
struct LivePageFixture {
    snapshots: Vec<Snapshot>,
    server: PageServer,
    browser: Browser,
}

impl LivePageFixture {
    fn open_after_samples(sample_count: usize) -> Self {
        let snapshots = replay_snapshots(FAULTS_RECORDING_PATH);
        let server = PageServer::start_with_body(render_live_page(&snapshots[..sample_count]));
        Self { browser: Browser::open_url(&server.url), snapshots, server }
    }

    fn publish_samples(&self, sample_count: usize) {
        self.server.publish_body(render_live_page(&self.snapshots[..sample_count]));
    }
}

#[test]
#[ignore = "requires chromium"]
fn live_page_with_running_daemon_refreshes() {
    let daemon = DaemonProcess::start_with_config("");
    let mut browser = Browser::open_url(&format!("http://{}/", daemon.address));
    browser.wait_for_expression("document.querySelector('main').hasAttribute('data-refreshed')");
    assert_eq!(browser.read_text("#lost"), "");
    assert_contains(&browser.read_text("#inspector"), "Evidence");
    assert_page_fits_viewports(&mut browser);
}

#[test]
#[ignore = "requires chromium"]
fn live_page_after_refreshes_equals_newly_loaded_page() {
    let mut page = LivePageFixture::open_after_samples(1);
    for sample_count in [50, 120, 10, 169] {
        page.publish_samples(sample_count);
    }
    let patched_markup = page.browser.evaluate_script("document.querySelector('main').innerHTML");
    page.browser.load_url(&page.server.url);
    // Attribute order depends on the history of an element, and `isEqualNode` ignores it.
    let is_equal = page.browser.evaluate_script(&format!(
        "{{ const main = document.querySelector('main');
            Object.assign(main.cloneNode(), {{ innerHTML: {patched_markup} }}).isEqualNode(main) }}"
    ));
    assert_eq!(is_equal, true, "expected the markup of a newly loaded page, got {patched_markup}");
}

#[test]
#[ignore = "requires chromium"]
fn live_page_refresh_keeps_keyboard_focus_and_pinned_second() {
    let mut page = LivePageFixture::open_after_samples(50);
    page.browser.tab_to_element("a[href=metrics]");
    page.publish_samples(60);
    assert!(page.browser.has_focus("a[href=metrics]"));

    page.browser.tab_to_element("#time-slider");
    page.browser.press_key("ArrowLeft");
    let pinned_text = page.browser.read_text("#inspector");
    assert_contains(&pinned_text, &page.snapshots[58].assessment.verdict.evidence);
    page.publish_samples(120);
    assert!(page.browser.has_focus("#time-slider"));
    assert_eq!(page.browser.read_text("#inspector"), pinned_text);

    page.browser.tab_to_element("#episodes tr:has(.stalled) a");
    page.publish_samples(169);
    assert!(page.browser.has_focus("#episodes tr:has(.stalled) a"));
    page.server.publish_body(render_live_page(&page.snapshots[150..]));
    assert!(page.browser.has_focus("#changes"), "expected the focus on the section of the expired row");
}

#[test]
#[ignore = "requires chromium"]
fn live_page_with_selection_or_hidden_tab_shows_new_verdict() {
    for script in [SELECT_VERDICT_SCRIPT, "void Object.defineProperty(document, 'hidden', { value: true })"] {
        let mut page = LivePageFixture::open_after_samples(20);
        page.browser.evaluate_script(script);
        page.publish_samples(120);
        assert_eq!(page.browser.evaluate_script("document.title"), "stalled · node1 · ioregime");
        assert_eq!(page.browser.read_text("#verdict h2"), "stalled on lustre-OST0000");
    }
}

#[test]
#[ignore = "requires chromium"]
fn live_page_with_same_verdict_pauses_only_selected_section() {
    let mut page = LivePageFixture::open_after_samples(115);
    page.browser.evaluate_script(SELECT_VERDICT_SCRIPT);
    page.publish_samples(125);
    assert_contains(page.browser.evaluate_script("getSelection().toString()").as_str().unwrap(), "completed for 9 s");
    assert_eq!(page.browser.list_texts(".paused"), page.browser.list_texts("#verdict"));
    assert_contains(&page.browser.read_text("#inspector"), "completed for 19 s");
    page.browser.evaluate_script("getSelection().removeAllRanges()");
    page.publish_samples(126);
    assert_eq!(page.browser.read_text(".paused"), "");
}

#[test]
#[ignore = "requires chromium"]
fn live_page_after_unexpected_response_warns_and_recovers() {
    let mut page = LivePageFixture::open_after_samples(20);
    page.server.publish_body("<title>Sign in</title><main>Sign in</main>".into());
    assert_eq!(page.browser.evaluate_script("document.title"), "no response · node1 · ioregime");
    assert_contains(&page.browser.read_text("#lost"), "out of date");
    assert_eq!(page.browser.read_text("#verdict h2"), "healthy");
    page.publish_samples(120);
    assert_eq!(page.browser.read_text("#lost"), "");
    assert_eq!(page.browser.read_text("#verdict h2"), "stalled on lustre-OST0000");
}

#[test]
#[ignore = "requires chromium"]
fn live_page_while_paused_keeps_content_and_states_current_verdict() {
    let mut page = LivePageFixture::open_after_samples(20);
    page.browser.tab_to_element("#pause");
    page.browser.press_key("Enter");
    page.publish_samples(120);
    assert_eq!(page.browser.read_text("#verdict h2"), "healthy");
    assert_contains(&page.browser.read_text("#pause-notice"), "paused. Current verdict: stalled on lustre-OST0000.");
    page.browser.press_key("Enter");
    page.publish_samples(121);
    assert_eq!(page.browser.read_text("#verdict h2"), "stalled on lustre-OST0000");
    assert_eq!(page.browser.read_text("#pause-notice"), "");
}

#[test]
#[ignore = "requires chromium"]
fn replay_page_after_restart_keeps_previous_run_until_resumed() {
    let snapshots = replay_snapshots(FAULTS_RECORDING_PATH);
    let render_replay_page = |sample_count| render_custom_page(&snapshots[..sample_count], true, |_| {});
    let server = PageServer::start_with_body(render_replay_page(snapshots.len()));
    let mut browser = Browser::open_url(&server.url);
    server.publish_body(render_replay_page(10));
    assert_contains(&browser.read_text("#episodes"), "stalled");
    assert_contains(&browser.read_text("#pause-notice"), "The replay has restarted");
    browser.click_element("#pause-notice button", 0.5);
    server.publish_body(render_replay_page(20));
    assert_eq!(browser.list_texts("#episodes .regime"), ["healthy", "unknown"]);
}

#[test]
#[ignore = "requires chromium"]
fn live_page_shows_consumers_as_text_and_runs_only_own_script() {
    const JOB_NAME: &str = "</script><!--<b>4711";
    let mut snapshots = replay_snapshots(FAULTS_RECORDING_PATH);
    snapshots.truncate(60);
    for snapshot in &mut snapshots[37..] {
        snapshot.assessment.verdict.top_consumers = vec![
            Consumer { kind: ConsumerKind::Job, name: JOB_NAME.into(), ratio: 0.7 },
            Consumer { kind: ConsumerKind::User, name: "1000".into(), ratio: 0.25 },
        ];
    }
    let body = render_live_page(&snapshots).replace("</body>", "<script>window.hasRun = true</script></body>");
    let server = PageServer::start_with_body(body);
    let mut browser = Browser::open_url(&server.url);
    for selector in ["#verdict", "#inspector", "#episodes"] {
        assert_contains(&browser.read_text(selector), &format!("job {JOB_NAME} (70%), user 1000 (25%)"));
    }
    assert_eq!(browser.evaluate_script("'hasRun' in window"), false);
}

/// Returns an ongoing incident of a full target, and an earlier stall with a victim and a recording.
fn create_incidents(snapshots: &[Snapshot]) -> Vec<Arc<Incident>> {
    let create_incident = |id: &str, sample_index: usize| {
        let verdict = snapshots[sample_index].assessment.verdict.clone();
        let last_seen_ms = verdict.since_ms + 26_000;
        Incident { id: id.into(), start_ms: verdict.since_ms, last_seen_ms, verdict, ..Incident::default() }
    };
    let mut stall = create_incident("20270102-174955", 125);
    stall.end_ms = Some(stall.last_seen_ms);
    (stall.episode_count, stall.active_seconds) = (2, 20.0);
    stall.victims = vec![Victim { id: "<b>4712".into(), summary: "3% CPU efficiency".into(), ..Victim::default() }];
    stall.recording = Some("/var/lib/ioregime/incidents/20270102-174955.tar.zst".into());
    stall.recording_end_ms = Some(stall.start_ms + 10_000);
    let mut full_target = create_incident("20270102-175021-target_full", 160);
    full_target.condition = Some(ConditionKind::TargetFull);
    full_target.verdict.conditions = vec![Condition {
        kind: ConditionKind::TargetFull,
        resource: "lustre-OST0001".into(),
        summary: "lustre-OST0001 has no free space".into(),
        advice: "Delete or migrate files.".into(),
    }];
    full_target.verdict.advice = full_target.verdict.conditions[0].advice.clone();
    vec![full_target.into(), stall.into()]
}

#[test]
#[ignore = "requires chromium"]
fn live_page_opens_past_incident_with_advice_and_keeps_it_open() {
    const STALL_ADVICE: &str = "Advice Check whether server 10.77.0.1@tcp is down";
    let snapshots = replay_snapshots(FAULTS_RECORDING_PATH);
    let incidents = create_incidents(&snapshots);
    // The history begins after the stall, as it does after a restart of the daemon.
    let render_incidents = |incidents: &[Arc<Incident>]| {
        render_custom_page(&snapshots[150..], false, |status| status.recent_incidents = incidents.to_vec())
    };
    let server = PageServer::start_with_body(render_incidents(&incidents[1..]));
    let mut browser = Browser::open_url(&server.url);
    assert_eq!(
        browser.read_text("#incidents"),
        "Incidents 2027-01-02 17:49:55 UTC stalled on lustre-OST0000 26 s, of which 20 s in 2 episodes"
    );
    browser.tab_to_element("#incidents summary");
    browser.press_key("Enter");
    server.publish_body(render_incidents(&incidents));
    assert!(browser.has_focus("#incident-20270102-174955 summary"));
    let text = browser.read_text("#incidents");
    for expected in [
        "target_full on lustre-OST0001 ongoing for 26 s",
        "End 2027-01-02 17:50:21 UTC",
        "none completed for 20 s",
        STALL_ADVICE,
        "job <b>4712: 3% CPU efficiency",
        "incidents/20270102-174955.tar.zst, only until 17:50:05",
    ] {
        assert_contains(&text, expected);
    }
    assert!(!text.contains("Delete or migrate files."), "expected the new incident to be closed: {text}");
    assert_page_fits_viewports(&mut browser);

    browser.call_method("Emulation.setScriptExecutionDisabled", json!({ "value": true }));
    browser.load_url(&server.url);
    for expected in [STALL_ADVICE, "Delete or migrate files."] {
        assert_contains(&browser.read_text("#incidents"), expected);
    }
}
