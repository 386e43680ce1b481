//! The flags with which `top` and `job` connect to Prometheus. The doc comments of the fields are the text of `--help`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::startup::resolve_path_flag;
use super::{print_notice, values};
use crate::http::PrometheusClient;

/// The address of Prometheus, the credentials and the timeout.
#[derive(Args)]
pub struct PrometheusArguments {
    /// The Prometheus server that scrapes the daemons, such as http://prometheus:9090
    #[arg(long = "prometheus", env = "IOREGIME_PROMETHEUS", hide_env_values = true, value_name = "URL")]
    url: String,
    /// The credentials and TLS settings for Prometheus, in the YAML format of promtool
    #[arg(long = "http.config.file", env = "IOREGIME_HTTP_CONFIG_FILE", value_name = "FILE")]
    http_config_file: Option<OsString>,
    /// Fail if Prometheus has not answered all queries after this time
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = values::parse_duration_argument)]
    timeout: Duration,
}

impl PrometheusArguments {
    /// Validates the URL, and loads `--http.config.file`.
    pub fn create_client(&self) -> Result<PrometheusClient> {
        let config_path = resolve_path_flag(self.http_config_file.as_deref())?;
        PrometheusClient::new(&self.url, config_path.as_deref(), self.timeout)
    }
}

/// Prints the `warnings` of Prometheus to standard error.
pub fn print_warnings(warnings: &[String]) {
    for warning in warnings {
        print_notice(&format!("the result may be incomplete, because Prometheus warns: {warning}"));
    }
}
