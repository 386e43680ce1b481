//! A blocking client of Prometheus's query API, for `top` and `job`. No error message contains a credential.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use ureq::Agent;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{StatusCode, Uri};

use super::client_config::{Authorization, parse_client_config};
use super::prometheus_response::QueryResponse;
use crate::cluster::{EvaluationTime, Query, QueryApi, Series};
use crate::sys::file_reader::{FileReader, STARTUP_TIMEOUT};
use crate::util::format::{escape_control_characters, format_bytes, format_duration};

/// The limit on the size of one response.
const MAX_RESPONSE_BYTES: u64 = 64 << 20;
/// The number of characters that are printed of an error or a warning from the server.
const MAX_MESSAGE_LENGTH: usize = 300;

/// The address, the credentials and the connection pool of one Prometheus server.
pub struct PrometheusClient {
    agent: Agent,
    /// The URL without a final slash. It contains no credentials.
    base_url: String,
    authorization: Option<Authorization>,
    /// The total time for the queries of one report.
    timeout: Duration,
}

/// The queries of one report, which share a deadline.
struct QuerySession<'a> {
    client: &'a PrometheusClient,
    deadline: Instant,
    warnings: Mutex<BTreeSet<String>>,
}

impl PrometheusClient {
    /// Validates `url`, and loads the credentials and the TLS settings from the file at `config_path`.
    pub fn new(url: &str, config_path: Option<&Path>, timeout: Duration) -> Result<Self> {
        let base_url = parse_base_url(url).context("--prometheus")?;
        let mut file_reader = FileReader::with_timeout(STARTUP_TIMEOUT);
        let text = config_path.map(|path| file_reader.read_text(path)).transpose().context("--http.config.file")?;
        let base_directory = config_path.and_then(Path::parent).unwrap_or(".".as_ref());
        let uses_tls = base_url.starts_with("https:");
        let config = parse_client_config(&text.unwrap_or_default(), base_directory, &mut file_reader, uses_tls)
            .context("--http.config.file")?;
        // Like `promtool`, this ignores `http_proxy`. A redirect could send the queries to another host.
        let agent_config = Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = agent_config.tls_config(config.tls).build().new_agent();
        Ok(Self { agent, base_url, authorization: config.authorization, timeout })
    }

    /// Calls `fetch_report`, whose queries must all finish within the timeout. Also returns the server's warnings.
    pub fn run_session<T>(&self, fetch_report: impl FnOnce(&dyn QueryApi) -> Result<T>) -> Result<(T, Vec<String>)> {
        let session =
            QuerySession { client: self, deadline: Instant::now() + self.timeout, warnings: Mutex::default() };
        let report = fetch_report(&session)?;
        Ok((report, session.warnings.into_inner().into_iter().collect()))
    }

    /// Posts `query`, and returns the status and the body of the response.
    fn post_query(&self, query: &Query, timeout: Duration) -> Result<(StatusCode, Vec<u8>), ureq::Error> {
        // The parameter `timeout` stops the evaluation after the client has given up.
        let mut form = vec![("query", query.expression.clone()), ("timeout", format!("{}s", timeout.as_secs() + 1))];
        let mut endpoint = "query";
        if let EvaluationTime::Range(grid) = query.time {
            endpoint = "query_range";
            form.push(("start", grid.get_step_end(0).to_string()));
            form.push(("end", grid.get_step_start(grid.step_count).to_string()));
            form.push(("step", grid.step_seconds.to_string()));
        }
        let mut request = self.agent.post(format!("{}/api/v1/{endpoint}", self.base_url));
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, &authorization.header);
        }
        let mut response = request.config().timeout_global(Some(timeout)).build().send_form(form)?;
        Ok((response.status(), response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec()?))
    }

    fn convert_transport_error(&self, error: ureq::Error) -> anyhow::Error {
        let url = &self.base_url;
        match error {
            ureq::Error::Timeout(_) => anyhow!(
                "Prometheus at {url} timed out: no complete response within {}; --timeout raises that limit",
                format_duration(self.timeout.as_secs_f64())
            ),
            ureq::Error::BodyExceedsLimit(limit) => {
                anyhow!("a response of Prometheus at {url} exceeds the limit of {}", format_bytes(limit as f64))
            }
            ureq::Error::Io(error) => anyhow!("cannot query Prometheus at {url}: {error}"),
            error => anyhow!("cannot query Prometheus at {url}: {}", self.sanitize_message(&error.to_string())),
        }
    }

    /// Returns `message`, which is from the server, on one line, truncated, and without the credentials.
    fn sanitize_message(&self, message: &str) -> String {
        let mut message = message.to_owned();
        let secrets = self.authorization.iter().flat_map(|authorization| &authorization.secrets);
        for secret in secrets.filter(|secret| !secret.is_empty()) {
            message = message.replace(secret, "<secret>");
        }
        escape_control_characters(&String::from_iter(message.chars().take(MAX_MESSAGE_LENGTH)))
    }
}

impl QueryApi for QuerySession<'_> {
    fn run_query(&self, query: &Query) -> Result<Vec<Series>> {
        let client = self.client;
        let url = &client.base_url;
        let timeout = self.deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        let (status, body) =
            client.post_query(query, timeout).map_err(|error| client.convert_transport_error(error))?;
        let response = QueryResponse::parse_body(&body);
        if let Some(error) = response.as_ref().and_then(|response| response.error.as_ref()) {
            bail!("Prometheus at {url} returned an error ({status}): {}", client.sanitize_message(error));
        }
        ensure!(status.is_success(), "Prometheus at {url} returned an error ({status}){}", get_status_hint(status));
        let warnings = response.iter().flat_map(|response| &response.warnings);
        self.warnings.lock().extend(warnings.map(|warning| client.sanitize_message(warning)));
        let series = response.and_then(QueryResponse::into_series);
        series.with_context(|| format!("the response of {url} is not a result of Prometheus's query API"))
    }
}

fn get_status_hint(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..400 => "; redirects are not followed, so pass the final URL",
        401 | 403 => "; check the credentials in --http.config.file",
        400 | 404 | 405 => "; check the scheme and the path of the URL",
        _ => "",
    }
}

/// Returns `url` without a final slash. No error repeats `url`, because it may contain a password.
fn parse_base_url(url: &str) -> Result<String> {
    const SYNTAX_MESSAGE: &str = "expected a URL such as http://prometheus:9090 or https://example.org/prometheus";
    ensure!(!url.contains('@'), "other users can see a password in a URL; set it in --http.config.file");
    ensure!(!url.contains(['?', '#']), "the URL must have no query and no fragment");
    let uri: Uri = url.parse().ok().context(SYNTAX_MESSAGE)?;
    let has_host = uri.host().is_some_and(|host| !host.is_empty());
    ensure!(matches!(uri.scheme_str(), Some("http" | "https")) && has_host, SYNTAX_MESSAGE);
    Ok(uri.to_string().trim_end_matches('/').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base_url_keeps_path_prefix_without_final_slash() {
        assert_eq!(parse_base_url("http://[::1]:9090").unwrap(), "http://[::1]:9090");
        assert_eq!(parse_base_url("HTTPS://host/prometheus/").unwrap(), "https://host/prometheus");
    }

    #[test]
    fn invalid_url_is_rejected_without_repeating_it() {
        for url in
            ["http://alice:sesame@host", "http://host/?token=sesame", "sesame:9090", "ftp://sesame", "http://", ""]
        {
            let message = parse_base_url(url).unwrap_err().to_string();
            assert!(!message.contains("sesame"), "{url}: {message}");
        }
    }
}
