//! Tests `--web.config.file` (TLS, passwords, headers and the rate limit), the request limits, and secret redaction.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion};

use crate::support::*;

/// The bcrypt hash of `sesame`, in the output format of `htpasswd -nB`.
const PASSWORD_HASH: &str = "$2y$05$7Gu8BSPCK.4k41D7C0pKA.mSyusWQ9oK8ObbOz9h9BQ3kcs8KrKj.";
const TLS_YAML: &str = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n";
const CLIENT_AUTH_YAML: &str = "  client_ca_file: ca.crt\n  client_auth_type: RequireAndVerifyClientCert\n";

/// A self-signed CA, and a TLS client that trusts only this CA.
struct CertificateAuthority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and the matching private key, in PEM.
struct TlsIdentity {
    certificate: String,
    key: String,
}

impl CertificateAuthority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue_certificate(&self, name: &str) -> TlsIdentity {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.0).unwrap();
        TlsIdentity { certificate: certificate.pem(), key: key.serialize_pem() }
    }

    fn write_server_files(&self, directory: &Path) {
        let TlsIdentity { certificate, key } = self.issue_certificate("127.0.0.1");
        for (name, text) in [("ca.crt", self.0.pem()), ("server.crt", certificate), ("server.key", key)] {
            write_file(directory.join(name), &text);
        }
    }

    /// Returns the HTTP response for `/metrics`, or `None` if the handshake fails or the daemon closes the connection.
    fn scrape_over_tls(
        &self,
        daemon: &DaemonProcess,
        identity: Option<&TlsIdentity>,
        version: &'static SupportedProtocolVersion,
    ) -> Option<String> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[expect(deprecated, reason = "the daemon is built with only the ring provider")]
        let provider = rustls::crypto::ring::default_provider().into();
        let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[version]).unwrap();
        let builder = builder.with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some(TlsIdentity { certificate, key }) => {
                let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
                builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap()).unwrap()
            }
        };
        let connection = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
        request_metrics(StreamOwned::new(connection, TcpStream::connect(&daemon.address).unwrap()), "")
    }

    fn can_scrape(&self, daemon: &DaemonProcess, identity: Option<&TlsIdentity>) -> bool {
        self.scrape_over_tls(daemon, identity, &rustls::version::TLS13)
            .is_some_and(|response| response.contains("ioregime_build_info"))
    }
}

/// Sends a request for `/metrics` with the extra `headers`. Returns `None` unless `stream` yields an HTTP response.
fn request_metrics(mut stream: impl Read + Write, headers: &str) -> Option<String> {
    write!(stream, "GET /metrics HTTP/1.1\r\nHost: a\r\nConnection: close\r\n{headers}\r\n").ok()?;
    let mut response = Vec::new();
    stream.read_to_end(&mut response).ok();
    String::from_utf8(response).ok().filter(|response| response.starts_with("HTTP/1.1 "))
}

fn start_daemon_with_web_config(yaml: &str) -> (DaemonProcess, CertificateAuthority) {
    let directory = create_temp_dir();
    let authority = CertificateAuthority::new();
    authority.write_server_files(directory.path());
    write_file(directory.path().join("web.yml"), yaml);
    let mut command = create_command();
    command.args(["--listen", "127.0.0.1:0", "--web.config.file"]).arg(directory.path().join("web.yml"));
    command.arg("--state-dir").arg(directory.path());
    (DaemonProcess::from_listening_command(command, directory), authority)
}

fn fetch_status_code_with_login(daemon: &DaemonProcess, path: &str, login: &str) -> u16 {
    daemon
        .send_request(path, &[("Authorization", &format!("Basic {}", BASE64_STANDARD.encode(login)))])
        .status()
        .as_u16()
}

#[test]
fn certificate_reload_applies_only_with_matching_key() {
    let (daemon, old_authority) = start_daemon_with_web_config(TLS_YAML);
    assert!(old_authority.can_scrape(&daemon, None));
    assert!(request_metrics(TcpStream::connect(&daemon.address).unwrap(), "").is_none());

    let new_authority = CertificateAuthority::new();
    write_file(daemon.get_path("server.crt"), &new_authority.issue_certificate("127.0.0.1").certificate);
    daemon.wait_for_log("does not match the certificate in cert_file");
    let wait_for_reload_metric = |authority: &CertificateAuthority, expected_value: &str| {
        let line = format!("\nioregime_config_last_reload_successful {expected_value}\n");
        wait_until(&line, 20, || {
            authority.scrape_over_tls(&daemon, None, &rustls::version::TLS12).is_some_and(|text| text.contains(&line))
        });
    };
    wait_for_reload_metric(&old_authority, "0");
    new_authority.write_server_files(daemon.directory.path());
    wait_for_reload_metric(&new_authority, "1");
    assert!(!old_authority.can_scrape(&daemon, None));
}

#[test]
fn mutual_tls_accepts_only_allowed_certificates_and_local_status() {
    let (daemon, authority) = start_daemon_with_web_config(&format!(
        "{TLS_YAML}{CLIENT_AUTH_YAML}  client_allowed_sans: [prometheus, 10.0.0.9]\n  min_version: TLS13\n"
    ));
    for name in ["prometheus", "10.0.0.9"] {
        assert!(authority.can_scrape(&daemon, Some(&authority.issue_certificate(name))));
    }
    for rejected_identity in [
        None,
        Some(authority.issue_certificate("laptop")),
        Some(CertificateAuthority::new().issue_certificate("prometheus")),
    ] {
        assert!(!authority.can_scrape(&daemon, rejected_identity.as_ref()));
    }
    assert_eq!(
        authority.scrape_over_tls(&daemon, Some(&authority.issue_certificate("prometheus")), &rustls::version::TLS12),
        None
    );

    let output = run_command(create_command().args(["status", "--json", "--listen", &daemon.address]));
    assert_eq!(output.stderr, "");
    assert!(output.parse_json()["regime"].is_string());
}

#[test]
fn basic_auth_applies_to_every_path_and_persists_after_reload_without_users() {
    let (daemon, _) = start_daemon_with_web_config(&format!("basic_auth_users:\r\n  Alice: {PASSWORD_HASH}\r\n"));
    for path in ["/", "/metrics", "/api/v1/status", "/-/healthy", "/nothing"] {
        assert_eq!(daemon.send_request(path, &[]).status(), 401);
    }
    let logins = ["Alice:sesame", "Alice:sesam", "alice:sesame", "Bob:sesame", "Alice", "Alice:sesame"];
    assert_eq!(
        logins.map(|login| fetch_status_code_with_login(&daemon, "/-/healthy", login)),
        [200, 401, 401, 401, 401, 200]
    );

    write_file(daemon.get_path("web.yml"), "http_server_config: {}\n");
    daemon.wait_for_log("disabling passwords requires a restart");
    assert_eq!(daemon.send_request("/metrics", &[]).status(), 401);
    write_file(daemon.get_path("web.yml"), &format!("basic_auth_users:\n  Bob: {PASSWORD_HASH}\n"));
    daemon.wait_for_log("reloaded the web configuration");
    assert_eq!(
        ["Alice:sesame", "Bob:sesame"].map(|login| fetch_status_code_with_login(&daemon, "/-/healthy", login)),
        [401, 200]
    );
    assert!(!daemon.read_log().contains("sesam") && !daemon.read_log().contains(&PASSWORD_HASH[7..]));
}

#[test]
fn rate_limit_rejects_requests_above_burst_and_headers_apply_to_every_response() {
    let (daemon, _) = start_daemon_with_web_config(
        "http_server_config:\n  headers:\n    X-Frame-Options: deny\nrate_limit:\n  interval: 1h\n  burst: 2\n",
    );
    let responses = [0; 3].map(|_| daemon.send_request("/-/healthy", &[]));
    assert_eq!(responses.each_ref().map(|response| response.status().as_u16()), [200, 200, 429]);
    for response in &responses {
        assert_eq!(response.headers()["x-frame-options"], "deny");
    }
}

#[test]
fn invalid_web_config_exits_with_2_without_printing_secrets() {
    let directory = create_temp_dir();
    let authority = CertificateAuthority::new();
    authority.write_server_files(directory.path());
    let key = authority.issue_certificate("other").key.replace('\n', "\n    ");
    let secret = &key.lines().nth(1).unwrap().trim()[50..];
    for (yaml, expected_fragment) in [
        ("# nothing\n".into(), "the file is empty"),
        ("basic_auth_user:\n  a: b\n".into(), "did you mean `basic_auth_users`"),
        ("basic_auth_users:\n".into(), "expected a table, found null"),
        (format!("basic_auth_users:\n  alice:{secret}\n"), "needs a space after the colon"),
        (format!("basic_auth_users:\n  alice: {secret}\n"), "no bcrypt hash"),
        (format!("basic_auth_users:\n  alice: {PASSWORD_HASH}\n  alice: {PASSWORD_HASH}\n"), "distinct keys"),
        (format!("basic_auth_users: [{secret}\n"), "line"),
        (format!("alice:{PASSWORD_HASH}: x\n"), "alice…: unknown key"),
        (format!("basic_auth_users: {{alice {PASSWORD_HASH}}}\n"), "alice… has no bcrypt hash"),
        (TLS_YAML.replace("server.key", key.lines().nth(1).unwrap()), "set inline PEM text in `key`"),
        (
            format!("{TLS_YAML}  max_version: TLS12\n  cipher_suites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]\n"),
            "no listed suite supports",
        ),
        (key.clone(), "not a YAML map"),
        ("tls_server_config:\n  min_version: TLS13\n".into(), "cert_file: missing"),
        (TLS_YAML.replace("server.key", "lost.key"), "lost.key"),
        (TLS_YAML.replace("server.key", "ca.crt"), "no private key"),
        (
            TLS_YAML.replace("key_file: server.key", &format!("key: |\n    {key}")),
            "does not match the certificate in cert_file",
        ),
        (TLS_YAML.replace("server.key", &format!("|\n    {key}")), "set inline PEM text in `key`"),
        (format!("{TLS_YAML}  client_ca_file: ca.crt\n"), "does not verify client certificates"),
        (format!("{TLS_YAML}  client_auth_type: RequireAndVerifyClientCert\n"), "client_ca_file: missing"),
        (format!("{TLS_YAML}  client_auth_type: RequireAndVerify\n"), "did you mean"),
        (format!("{TLS_YAML}  client_allowed_sans: [a]\n"), "requires client_auth_type"),
        (format!("{TLS_YAML}  max_version: TLS11\n"), "neither TLS12 nor TLS13"),
        (format!("{TLS_YAML}  cipher_suites: [TLS_FAST]\n"), "is unknown"),
    ] {
        write_file(directory.path().join("web.yml"), &yaml);
        let mut command = create_command();
        command.args(["--listen", "127.0.0.1:0", "--web.config.file", "web.yml"]).current_dir(&directory);
        let output = BackgroundCommand::spawn_process(&mut command).wait_for_output(20);
        output.assert_fatal_error(expected_fragment);
        assert!(
            ![secret, &PASSWORD_HASH[7..], "listening"].iter().any(|fragment| output.stderr.contains(fragment)),
            "expected no private key, password hash or `listening` message in stderr: {}",
            output.stderr
        );
    }
}

#[test]
fn canary_arguments_are_absent_from_all_output_even_with_syntax_error() {
    let format_canary_config = |command: &str| format!("[[canary]]\nname = 'a'\ncommand = {command}\n");
    let daemon = DaemonProcess::start_with_config(&format_canary_config("['curl -u me:sesame host']"));
    daemon.wait_for_log("cannot start curl…");
    let config_path = daemon.get_path("config.toml");
    let check_output = run_command(create_command().arg("check").arg("--config").arg(&config_path));
    write_file(&config_path, &format_canary_config("['curl', '-u', 'me:sesame]"));
    daemon.wait_for_log("the reload failed");
    assert_contains(&daemon.read_log(), "line 3");
    for text in [
        check_output.stdout,
        daemon.read_log(),
        daemon.fetch_text("/"),
        daemon.fetch_text("/metrics"),
        daemon.fetch_text("/api/v1/status"),
    ] {
        assert!(!text.contains("sesame"), "expected no password `sesame` in the output: {text}");
    }
}

#[test]
fn oversized_header_is_rejected_and_incomplete_request_times_out() {
    let daemon = DaemonProcess::start_with_config("");
    let open_connection = || TcpStream::connect(&daemon.address).unwrap();
    let mut incomplete_stream = open_connection();
    incomplete_stream.write_all(b"GET /metrics HT").unwrap();
    let oversized_header = format!("X: {}\r\n", "x".repeat(200_000));
    assert!(
        request_metrics(open_connection(), &oversized_header)
            .is_none_or(|response| response.starts_with("HTTP/1.1 431"))
    );
    incomplete_stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    assert_eq!(incomplete_stream.read(&mut [0]).unwrap(), 0);
}

#[test]
fn rate_limit_with_zero_interval_is_disabled() {
    let (daemon, _) = start_daemon_with_web_config("rate_limit:\n  interval: 0\n  burst: 1\n");
    assert_eq!([0; 3].map(|_| daemon.send_request("/-/healthy", &[]).status().as_u16()), [200; 3]);
}

/// Starts a daemon with the user `alice`, whose password `sesame` is hashed with the bcrypt work factor `cost`.
fn start_daemon_with_bcrypt_cost(cost: u32) -> DaemonProcess {
    start_daemon_with_web_config(&format!("basic_auth_users:\n  alice: {}\n", bcrypt::hash("sesame", cost).unwrap())).0
}

/// Sends a request as `alice` with `password`, and returns the connection without reading the response.
fn send_login_request(daemon: &DaemonProcess, password: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&daemon.address).unwrap();
    let login = BASE64_STANDARD.encode(format!("alice:{password}"));
    let request = format!("GET /-/healthy HTTP/1.1\r\nHost: a\r\nAuthorization: Basic {login}\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

/// Reads the HTTP status code of the response. Returns `None` if the read exceeds `timeout`.
fn read_status_code(mut stream: &TcpStream, timeout: Duration) -> Option<u16> {
    let mut status_line = [0; "HTTP/1.1 200".len()];
    stream.set_read_timeout(Some(timeout)).unwrap();
    stream.read_exact(&mut status_line).ok()?;
    str::from_utf8(&status_line).unwrap()["HTTP/1.1 ".len()..].parse().ok()
}

fn read_cpu_time_seconds(daemon: &DaemonProcess) -> f64 {
    let stat = procfs::process::Process::new(daemon.get_pid() as i32).unwrap().stat().unwrap();
    (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64
}

#[test]
fn valid_login_during_invalid_logins_from_same_address_succeeds_on_retry() {
    let daemon = start_daemon_with_bcrypt_cost(10);
    let login_streams: Vec<_> = (0..100).map(|index| send_login_request(&daemon, &format!("invalid{index}"))).collect();
    wait_until("authentication with the valid password succeeds", 30, || {
        read_status_code(&send_login_request(&daemon, "sesame"), Duration::from_millis(300)) == Some(200)
    });
    let codes: Vec<_> =
        login_streams.iter().filter_map(|stream| read_status_code(stream, Duration::from_millis(1))).collect();
    assert!(
        codes.len() < 50 && codes.iter().all(|&code| code == 401),
        "expected fewer than 50 responses, all with status 401, got {codes:?}"
    );
}

#[test]
fn invalid_passwords_at_high_rate_use_bounded_cpu_fraction() {
    let daemon = start_daemon_with_bcrypt_cost(8);
    assert_eq!(fetch_status_code_with_login(&daemon, "/-/healthy", "alice:sesame"), 200);
    let start = Instant::now();
    let cpu_seconds_before = read_cpu_time_seconds(&daemon);
    let login_streams: Vec<_> = (0..24).map(|index| send_login_request(&daemon, &format!("invalid{index}"))).collect();
    for stream in &login_streams {
        assert_eq!(read_status_code(stream, Duration::from_secs(60)), Some(401));
    }
    let cpu_fraction = (read_cpu_time_seconds(&daemon) - cpu_seconds_before) / start.elapsed().as_secs_f64();
    assert!(cpu_fraction < 0.3, "the daemon used {cpu_fraction} of a CPU, expected less than 0.3");
}

#[test]
fn password_check_longer_than_client_timeout_is_cached() {
    let daemon = start_daemon_with_bcrypt_cost(13);
    wait_until("authentication succeeds within 50 ms", 30, || {
        read_status_code(&send_login_request(&daemon, "sesame"), Duration::from_millis(50)) == Some(200)
    });
}
