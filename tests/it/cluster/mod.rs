//! Tests `top` and `job` against a mock server. `tests/fleet/cluster.py` tests their PromQL on a real Prometheus.

mod flooded_cluster;
mod mock_prometheus;

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use serde_json::json;

use crate::support::*;
use mock_prometheus::{MockPrometheus, MockResponse, QueryRequest};

const COMMANDS: [&[&str]; 2] = [&["top"], &["job", "4711"]];

fn run_with_url(url: &str, arguments: &[&str]) -> CommandOutput {
    run_command(create_command().args(arguments).args(["--prometheus", url]))
}

/// Runs `top` with the client configuration `config_text`, which is written to `directory`.
fn run_top_with_config(url: &str, directory: &Path, config_text: &str) -> CommandOutput {
    let path = directory.join("http.yml");
    write_file(&path, config_text);
    run_with_url(url, &["top", "--http.config.file", path.to_str().unwrap()])
}

fn start_flooded_cluster() -> MockPrometheus {
    MockPrometheus::start_server(None, flooded_cluster::handle_request)
}

#[test]
fn piped_top_prints_plain_text_once_with_url_from_variable() {
    let server = start_flooded_cluster();
    let output = run_command(create_command().arg("top").env("IOREGIME_PROMETHEUS", format!("{}/prefix/", server.url)));
    assert_eq!((output.code, &*output.stderr), (0, ""));
    assert_matches_golden_file(&output.stdout, "tests/data/golden/expected/top.txt");
    assert!(server.requests.lock().iter().all(|request| request.path == "/prefix/api/v1/query"));
}

#[test]
fn top_json_matches_golden_file() {
    let overview = run_with_url(&start_flooded_cluster().url, &["top", "--json"]).parse_json();
    assert_matches_golden_file(&format!("{overview:#}\n"), "tests/data/golden/expected/top.json");
}

#[test]
fn job_text_and_json_match_golden_files() {
    let server = start_flooded_cluster();
    assert_matches_golden_file(
        &run_with_url(&server.url, &["job", "4711"]).stdout,
        "tests/data/golden/expected/job.txt",
    );
    let report = run_with_url(&server.url, &["job", "4711", "--json"]).parse_json();
    assert_eq!((&report["outcome"], &report["lost_cpu_seconds"]), (&json!("held_back"), &json!(1800.0)));
    assert_matches_golden_file(&format!("{report:#}\n"), "tests/data/golden/expected/job.json");
}

#[test]
fn job_page_has_plots_and_replaces_only_earlier_report() {
    let server = start_flooded_cluster();
    let directory = create_temp_dir();
    let path = directory.path().join("job.html");
    let arguments = ["job", "4711", "--html", path.to_str().unwrap()];
    for _ in 0..2 {
        assert_contains(&run_with_url(&server.url, &arguments).stdout, "Storage held job 4711 back");
    }
    let page = fs::read_to_string(&path).unwrap();
    assert_contains(&page, "job 9001 had 90%");
    assert_eq!(page.matches("<figure").count(), 3);
    write_file(&path, "notes");
    run_with_url(&server.url, &arguments).assert_fatal_error("is not an ioregime report");
}

#[test]
fn unknown_job_id_has_no_data_and_stays_text_in_query_terminal_and_page() {
    let server = start_flooded_cluster();
    let jobid = "a\"} or up{b=\"\\\x1b<b>";
    let output = run_with_url(&server.url, &["job", jobid, "--since", "1h"]);
    assert_eq!(output.code, 0, "{}", output.stderr);
    assert_contains(&output.stdout, r#"There is no data for job a"} or up{b="\\u{1b}<b> since 2027-01-15 07:00:00"#);
    let requests = server.requests.lock().clone();
    let job_queries =
        Vec::from_iter(requests.iter().map(QueryRequest::get_query).filter(|query| query.contains("jobid")));
    assert_eq!(job_queries.len(), 3);
    for query in job_queries {
        assert_contains(query, r#"{jobid="a\"} or up{b=\"\\\u001b<b>"}"#);
    }
    let page = run_with_url(&server.url, &["job", jobid, "--html", "/dev/stdout"]).stdout;
    assert!(page.contains("There is no data") && !page.contains("<b>"), "{page}");
    assert_eq!(run_with_url(&server.url, &["job", jobid, "--json"]).parse_json()["outcome"], "no_data");
}

#[test]
fn closed_port_is_fatal_error() {
    // A socket that is bound and does not listen refuses connections, and keeps other tests from taking its port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    for command in COMMANDS {
        run_with_url(&url, command)
            .assert_fatal_error(&format!("cannot query Prometheus at {url}: Connection refused"));
    }
}

#[test]
fn unresponsive_server_is_fatal_error_after_timeout() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    for command in COMMANDS {
        run_with_url(&url, &[command, &["--timeout", "500ms"]].concat()).assert_fatal_error("timed out");
    }
}

#[test]
fn error_response_is_fatal_error_with_its_reason() {
    type Handler = fn(&QueryRequest) -> MockResponse;
    let cases: [(Handler, &str); 4] = [
        (|_| (422, json!({"status": "error", "error": "too many samples"}).to_string()), "): too many samples"),
        (|_| (503, "<html>".into()), "returned an error (503 Service Unavailable)"),
        (|_| (302, String::new()), "redirects are not followed"),
        (|_| (200, "<html>".into()), "is not a result of Prometheus's query API"),
    ];
    for (handler, expected_message) in cases {
        let server = MockPrometheus::start_server(None, handler);
        for command in COMMANDS {
            run_with_url(&server.url, command).assert_fatal_error(expected_message);
        }
    }
}

#[test]
fn warning_of_server_is_printed_once() {
    let server = MockPrometheus::start_server(None, |request| {
        let (status, body) = flooded_cluster::handle_request(request);
        (status, body.replacen('{', r#"{"warnings":["store unavailable"],"#, 1))
    });
    let output = run_with_url(&server.url, &["top"]);
    assert_eq!((output.code, output.stderr.matches("store unavailable").count()), (0, 1), "{}", output.stderr);
}

#[test]
fn credentials_are_sent_and_never_printed() {
    let server = MockPrometheus::start_server(None, |request| match &*request.authorization {
        "Basic YWxpY2U6c2VzYW1l" => flooded_cluster::handle_request(request),
        "" => (401, "Unauthorized".into()),
        header => (403, json!({"error": format!("rejected {header}")}).to_string()),
    });
    let directory = create_temp_dir();
    write_file(directory.path().join("secret"), "sesame\n");
    let run_top = |config_text| run_top_with_config(&server.url, directory.path(), config_text);
    assert_contains(&run_top("basic_auth: {username: alice, password_file: secret}").stdout, "scratch-OST0003");
    run_top("").assert_fatal_error("check the credentials in --http.config.file");
    run_top("authorization: {credentials_file: secret}").assert_fatal_error("rejected Bearer <secret>");

    let output = run_with_url(&server.url.replace("//", "//alice:sesame@"), &["top"]);
    output.assert_fatal_error("set it in --http.config.file");
    let help =
        run_checked_command(create_command().args(["top", "--help"]).env("IOREGIME_PROMETHEUS", "http://a:sesame@b"));
    assert!(!output.stderr.contains("sesame") && !help.contains("sesame"), "{}{help}", output.stderr);
}

/// Creates the configuration of a server with `identity` that requires the client certificate of `client`.
fn create_server_config(identity: &CertifiedKey<KeyPair>, client: &CertifiedKey<KeyPair>) -> Arc<ServerConfig> {
    #[expect(deprecated, reason = "the program is built with only the ring provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(client.cert.der().clone()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    builder.with_client_cert_verifier(verifier).with_single_cert(vec![identity.cert.der().clone()], key).unwrap().into()
}

#[test]
fn tls_verifies_server_and_presents_client_certificate() {
    let [identity, client] = ["127.0.0.1", "client"].map(|name| generate_simple_self_signed([name.into()]).unwrap());
    let server =
        MockPrometheus::start_server(Some(create_server_config(&identity, &client)), flooded_cluster::handle_request);
    let directory = create_temp_dir();
    write_file(directory.path().join("ca.crt"), &identity.cert.pem());
    write_file(directory.path().join("client.crt"), &client.cert.pem());
    write_file(directory.path().join("client.key"), &client.signing_key.serialize_pem());
    let run_top = |keys: &str| run_top_with_config(&server.url, directory.path(), &format!("tls_config: {{{keys}}}"));
    let client_keys = "cert_file: client.crt, key_file: client.key";
    for trust_key in ["ca_file: ca.crt", "insecure_skip_verify: true"] {
        let output = run_top(&format!("{client_keys}, {trust_key}"));
        assert!(output.stdout.contains("scratch-OST0003"), "{trust_key}: {}", output.stderr);
    }
    run_top("ca_file: ca.crt").assert_fatal_error("cannot query Prometheus");
    run_top(client_keys).assert_fatal_error("invalid peer certificate");

    let mut command = create_command();
    command.args(["top", "--prometheus", &server.url]).env("SSL_CERT_FILE", directory.path().join("ca.crt"));
    run_checked_command(command.env("IOREGIME_HTTP_CONFIG_FILE", directory.path().join("http.yml")));
}
