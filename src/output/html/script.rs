//! The inline script of the status page, and the Content-Security-Policy that permits only that script.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest::{SHA256, digest};

const REPORT_SCRIPT: &str = include_str!("../../../templates/inspector.js");
const LIVE_SCRIPT: &str = concat!(
    include_str!("../../../templates/inspector.js"),
    include_str!("../../../templates/patch.js"),
    include_str!("../../../templates/refresh.js"),
);

/// The script of one page.
pub struct PageScript {
    /// The content of the `<script>` element.
    pub source: &'static str,
    /// The policy directives that permit `source` by its hash, and on a live page its requests to the daemon.
    pub policy_directives: String,
}

impl PageScript {
    /// Returns the script of the live page if `is_live`, and otherwise that of a report, which sends no request.
    pub fn new(is_live: bool) -> Self {
        let (source, connect_source) = if is_live { (LIVE_SCRIPT, "'self'") } else { (REPORT_SCRIPT, "'none'") };
        let hash = STANDARD.encode(digest(&SHA256, source.as_bytes()));
        Self { source, policy_directives: format!("script-src 'sha256-{hash}'; connect-src {connect_source}") }
    }
}
