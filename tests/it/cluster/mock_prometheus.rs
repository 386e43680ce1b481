//! A mock of Prometheus's query API on a loopback port. It evaluates no PromQL: a handler selects each response.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

/// The present time of the mock, 2027-01-15 08:00:00 UTC.
pub const NOW_SECONDS: i64 = 1_800_000_000;

/// One request to the mock.
#[derive(Clone)]
pub struct QueryRequest {
    /// The path of the request.
    pub path: String,
    /// The value of the `Authorization` header, or an empty string.
    pub authorization: String,
    /// The decoded form parameters.
    pub parameters: BTreeMap<String, String>,
}

/// The HTTP status and the body of a response.
pub type MockResponse = (u16, String);

/// A server whose threads run until the test process exits.
pub struct MockPrometheus {
    /// The value for `--prometheus`.
    pub url: String,
    /// All requests so far.
    pub requests: Arc<Mutex<Vec<QueryRequest>>>,
}

impl MockPrometheus {
    /// Starts a server that answers each request with the result of `handler`, over TLS if `tls_config` is set.
    pub fn start_server(tls_config: Option<Arc<ServerConfig>>, handler: fn(&QueryRequest) -> MockResponse) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls_config.is_some() { "https" } else { "http" };
        let server = Self { url: format!("{scheme}://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let connection = tls_config.clone().map(|config| ServerConnection::new(config).unwrap());
                let requests = requests.clone();
                let record_and_handle = move |request: QueryRequest| {
                    requests.lock().push(request.clone());
                    handler(&request)
                };
                thread::spawn(move || match connection {
                    Some(connection) => serve_request(StreamOwned::new(connection, socket), record_and_handle),
                    None => serve_request(socket, record_and_handle),
                });
            }
        });
        server
    }
}

fn serve_request(stream: impl Read + Write, handler: impl FnOnce(QueryRequest) -> MockResponse) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let find_header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let mut body = vec![0; find_header("content-length: ").parse().map_err(io::Error::other)?];
    reader.read_exact(&mut body)?;
    let pairs = str::from_utf8(&body).unwrap().split('&').map(|pair| pair.split_once('=').unwrap());
    let (status, body) = handler(QueryRequest {
        path: head[0].split(' ').nth(1).unwrap().into(),
        authorization: find_header("authorization: ").into(),
        parameters: pairs.map(|(name, value)| (name.into(), decode_form_value(value))).collect(),
    });
    write!(
        reader.get_mut(),
        "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )?;
    reader.get_mut().flush()
}

fn decode_form_value(value: &str) -> String {
    let value = value.replace('+', " ");
    let mut parts = value.split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    String::from_utf8(bytes).unwrap()
}

impl QueryRequest {
    /// Returns the PromQL text.
    pub fn get_query(&self) -> &str {
        &self.parameters["query"]
    }

    /// Returns the length of a step in seconds, or 1 for an instant query.
    pub fn get_step_seconds(&self) -> i64 {
        self.parameters.get("step").map_or(1, |seconds| seconds.parse().unwrap())
    }

    /// Returns a series with `labels`, such as `instance=n1 op=read`, and with the result of `get_value` at each
    /// evaluation time of the request.
    pub fn create_series(&self, labels: &str, get_value: impl Fn(i64) -> Option<f64>) -> Value {
        let metric = BTreeMap::from_iter(labels.split_whitespace().map(|pair| pair.split_once('=').unwrap()));
        let create_point = |seconds| Some(json!([seconds, get_value(seconds)?.to_string()]));
        let Some(start) = self.parameters.get("start") else {
            return json!({"metric": metric, "value": create_point(NOW_SECONDS)});
        };
        let times = (start.parse().unwrap()..=self.parameters["end"].parse().unwrap())
            .step_by(self.get_step_seconds() as usize);
        json!({"metric": metric, "values": Vec::from_iter(times.filter_map(create_point))})
    }
}

/// Returns a successful response with `series`.
pub fn create_success_response(series: Vec<Value>) -> MockResponse {
    (200, json!({"status": "success", "data": {"result": series}}).to_string())
}
