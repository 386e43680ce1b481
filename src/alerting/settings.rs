//! Parses and validates a site's settings for the rules, and formats them as PromQL and as links.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Deserialize;

use super::alerts::{ALERTS, AlertDefinition, ExemptionPolicy};
use crate::util::document::scalars::{BoundedDuration, NonEmptyString, PositiveNumber, StringOrNumber};
use crate::util::document::{DocumentError, deserialize_value, format_suggestion, parse_toml};
use crate::util::host_list::expand_host_list;

const MICROS_PER_SECOND: u64 = 1_000_000;
const MICROS_PER_DAY: u64 = 86_400 * MICROS_PER_SECOND;
/// Each exemption adds an operator to several rules.
const MAX_EXEMPTION_COUNT: usize = 100;
/// A Go template for port 3000 on the host of Prometheus's external URL. The packaged data source assumes one host too.
const DEFAULT_GRAFANA_URL: &str = r"{{ reReplaceAll `^(\w+://(\[.*\]|[^:/]*)).*` `${1}:3000` $externalURL }}";

/// From one evaluation interval to one day.
type AlertDuration = BoundedDuration<{ 15 * MICROS_PER_SECOND }, MICROS_PER_DAY>;
/// From one hour to 30 days.
type ForecastDuration = BoundedDuration<{ 3600 * MICROS_PER_SECOND }, { 30 * MICROS_PER_DAY }>;

/// The validated settings. `docs/alerts.md` documents each key.
pub struct RuleSettings {
    pub(super) drop_ratio: f64,
    pub(super) lost_ratio: f64,
    pub(super) stream_drop_ratio: f64,
    pub(super) slow_ratio: f64,
    pub(super) forecast: Duration,
    /// The sorted names of the nodes that Prometheus must scrape.
    pub(super) expected_nodes: Vec<String>,
    grafana_url: String,
    runbook_url: Option<String>,
    /// The duration of each alert that has one.
    durations: BTreeMap<&'static str, Duration>,
    exemptions: Vec<Exemption>,
}

/// A class of nodes, and the alerts that they do not fire.
struct Exemption {
    /// The PromQL matchers for the nodes' target labels, without braces.
    matchers: String,
    alert_names: Vec<&'static str>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SettingsDocument {
    drop_ratio: Option<PositiveNumber>,
    lost_ratio: Option<PositiveNumber>,
    stream_drop_ratio: Option<PositiveNumber>,
    slow_ratio: Option<PositiveNumber>,
    forecast: Option<ForecastDuration>,
    nodes: Option<NonEmptyString>,
    grafana_url: Option<NonEmptyString>,
    runbook_url: Option<NonEmptyString>,
    durations: BTreeMap<String, AlertDuration>,
    exempt: Vec<ExemptionTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExemptionTable {
    labels: BTreeMap<String, StringOrNumber>,
    alerts: Option<Vec<NonEmptyString>>,
}

impl RuleSettings {
    /// Parses the text of a settings file. The empty text gives the defaults.
    pub fn from_toml(text: &str) -> Result<Self, DocumentError> {
        let document: SettingsDocument = deserialize_value(parse_toml(text)?.into())?;
        let slow_ratio = document.slow_ratio.map_or(4.0, |ratio| ratio.0);
        if slow_ratio <= 1.0 {
            return Err(DocumentError::from_key("slow_ratio", format!("{slow_ratio} is not above 1")));
        }
        let grafana_url = document.grafana_url.map(|url| parse_url("grafana_url", url)).transpose()?;
        Ok(Self {
            drop_ratio: parse_fraction("drop_ratio", document.drop_ratio, 0.5)?,
            lost_ratio: parse_fraction("lost_ratio", document.lost_ratio, 0.3)?,
            stream_drop_ratio: parse_fraction("stream_drop_ratio", document.stream_drop_ratio, 0.5)?,
            slow_ratio,
            forecast: document.forecast.map_or(Duration::from_hours(24), |duration| duration.0),
            expected_nodes: parse_nodes(document.nodes).map_err(|error| error.with_key("nodes"))?,
            grafana_url: grafana_url.as_deref().map_or(DEFAULT_GRAFANA_URL, |url| url.trim_end_matches('/')).into(),
            runbook_url: document.runbook_url.map(|url| parse_url("runbook_url", url)).transpose()?,
            durations: merge_durations(document.durations).map_err(|error| error.with_key("durations"))?,
            exemptions: parse_exemptions(document.exempt).map_err(|error| error.with_key("exempt"))?,
        })
    }

    pub(super) fn get_grafana_url(&self) -> &str {
        &self.grafana_url
    }

    pub(super) fn format_runbook_url(&self, alert_name: &str) -> String {
        match &self.runbook_url {
            Some(url) => format!("{url}#{}", alert_name.to_lowercase()),
            None => format!("{}/d/ioregime-runbook?var-alert={alert_name}", self.grafana_url),
        }
    }

    /// Returns a regular expression that matches exactly the `expected_nodes`.
    pub(super) fn format_node_pattern(&self) -> String {
        self.expected_nodes.join("|").replace('.', "[.]")
    }

    /// Returns the duration of `alert_name` in the syntax of Prometheus, rounded down to seconds.
    pub(super) fn format_duration(&self, alert_name: &str) -> String {
        let seconds = self.durations[alert_name].as_secs();
        if seconds.is_multiple_of(60) { format!("{}m", seconds / 60) } else { format!("{seconds}s") }
    }

    /// Returns one line of PromQL for each exemption from `alert_name`, each preceded by a line break.
    pub(super) fn format_exemptions(&self, alert_name: &str) -> String {
        let exemptions = self.exemptions.iter().filter(|exemption| exemption.alert_names.contains(&alert_name));
        let lines =
            exemptions.map(|exemption| format!("\n          unless on (job, instance) up{{{}}}", exemption.matchers));
        Vec::from_iter(lines).concat()
    }
}

fn parse_fraction(key: &str, value: Option<PositiveNumber>, default: f64) -> Result<f64, DocumentError> {
    match value.map_or(default, |number| number.0) {
        fraction if fraction < 1.0 => Ok(fraction),
        number => Err(DocumentError::from_key(key, format!("{number} is not below 1; write 30% as 0.3"))),
    }
}

/// Accepts only characters that have no meaning in a folded YAML scalar or in a Go template.
fn parse_url(key: &str, NonEmptyString(url): NonEmptyString) -> Result<String, DocumentError> {
    let is_valid_character = |character: char| character.is_ascii_graphic() && !"{}#\"<>".contains(character);
    if !(url.starts_with("http://") || url.starts_with("https://")) {
        Err(DocumentError::from_key(key, "the URL must start with http:// or https://"))
    } else if let Some(character) = url.chars().find(|&character| !is_valid_character(character)) {
        Err(DocumentError::from_key(key, format!("the URL must not contain {character:?}")))
    } else {
        Ok(url)
    }
}

fn parse_nodes(host_list: Option<NonEmptyString>) -> Result<Vec<String>, DocumentError> {
    let Some(NonEmptyString(text)) = host_list else { return Ok(Vec::new()) };
    // People separate names with commas, spaces or line breaks.
    let patterns = text.split(|character: char| character == ',' || character.is_whitespace());
    let text = Vec::from_iter(patterns.filter(|pattern| !pattern.is_empty())).join(",");
    let names = BTreeSet::from_iter(expand_host_list(&text).map_err(DocumentError::new)?);
    let is_valid_character = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    match names.iter().find(|name| !name.chars().all(is_valid_character)) {
        Some(name) => Err(DocumentError::new(format!("{name:?} is not a host name"))),
        None => Ok(Vec::from_iter(names)),
    }
}

/// Returns the canonical name of the alert `name`, which must support a setting according to `is_supported`.
fn find_alert_name(name: &str, is_supported: fn(&AlertDefinition) -> bool) -> Result<&'static str, DocumentError> {
    match ALERTS.iter().find(|alert| alert.name.eq_ignore_ascii_case(name)) {
        Some(alert) if is_supported(alert) => Ok(alert.name),
        Some(alert) => Err(DocumentError::new(format!("the alert {} does not have this setting", alert.name))),
        None => {
            let valid_names = Vec::from_iter(ALERTS.into_iter().filter(is_supported).map(|alert| alert.name));
            Err(DocumentError::new(format!("unknown alert {name:?}; {}", format_suggestion(name, &valid_names))))
        }
    }
}

fn merge_durations(table: BTreeMap<String, AlertDuration>) -> Result<BTreeMap<&'static str, Duration>, DocumentError> {
    let defaults = ALERTS.iter().filter_map(|alert| Some((alert.name, Duration::from_mins(alert.duration_minutes?))));
    let mut durations = BTreeMap::from_iter(defaults);
    for (name, duration) in table {
        durations.insert(find_alert_name(&name, |alert| alert.duration_minutes.is_some())?, duration.0);
    }
    Ok(durations)
}

fn parse_exemptions(tables: Vec<ExemptionTable>) -> Result<Vec<Exemption>, DocumentError> {
    if tables.len() > MAX_EXEMPTION_COUNT {
        return Err(DocumentError::new(format!("{} tables exceed the limit of {MAX_EXEMPTION_COUNT}", tables.len())));
    }
    let exemptions = tables.into_iter().zip(1..);
    exemptions.map(|(table, number)| parse_exemption(table).map_err(|error| error.with_element(number))).collect()
}

fn parse_exemption(table: ExemptionTable) -> Result<Exemption, DocumentError> {
    if table.labels.is_empty() {
        return Err(DocumentError::from_key("labels", "expected at least one label, such as { class = \"login\" }"));
    }
    let mut matchers = Vec::new();
    for (name, StringOrNumber(value)) in &table.labels {
        matchers.push(format_matcher(name, value).map_err(|error| error.with_key("labels"))?);
    }
    let alert_names = match table.alerts {
        Some(names) => {
            let names = names.iter().map(|name| find_alert_name(&name.0, AlertDefinition::accepts_exemptions));
            names.collect::<Result<_, _>>().map_err(|error| error.with_key("alerts"))?
        }
        None => {
            let alerts = ALERTS.iter().filter(|alert| alert.exemption_policy == ExemptionPolicy::ByDefault);
            alerts.map(|alert| alert.name).collect()
        }
    };
    Ok(Exemption { matchers: matchers.join(", "), alert_names })
}

/// Returns the PromQL matcher `name="value"`.
fn format_matcher(name: &str, value: &str) -> Result<String, DocumentError> {
    let is_valid_name = name.starts_with(|character: char| character.is_ascii_alphabetic())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    if !is_valid_name {
        return Err(DocumentError::new(format!("{name:?} is not a label name")));
    }
    // YAML treats some characters outside ASCII as line breaks, so they are escaped too.
    let escape_character = |character: char| match character {
        ' '..='~' if !matches!(character, '"' | '\\') => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    };
    Ok(format!("{name}=\"{}\"", String::from_iter(value.chars().map(escape_character))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_settings_are_rejected_with_key_and_cause() {
        for (text, expected) in [
            ("drop_ratio = 30", "drop_ratio: 30 is not below 1"),
            ("drop_raito = 0.3", "did you mean `drop_ratio`?"),
            ("slow_ratio = 0.5", "slow_ratio: 0.5 is not above 1"),
            ("grafana_url = 'grafana.example.org'", "grafana_url: the URL must start with http"),
            ("runbook_url = 'https://example.org/{{ . }}'", "runbook_url: the URL must not contain '{'"),
            ("nodes = 'node[1-'", "nodes: expected a host list"),
            ("nodes = 'n[1-300]x[1-300]'", "nodes: the host list expands to 90000 names"),
            ("durations.IoregimeSaturate = '5m'", "did you mean `IoregimeSaturated`?"),
            ("durations.IoregimeSaturated = 5", "durations.IoregimeSaturated: "),
            ("durations.IoregimeEviction = '5m'", "durations: the alert IoregimeEviction does not have this setting"),
            ("exempt.labels = {}", "labels: expected at least one label"),
            ("exempt.labels = { 'a} or up{b' = 'c' }", "is not a label name"),
            ("exempt = { labels.a = 'b', alerts = ['IoregimeTargetStalled'] }", "does not have this setting"),
        ] {
            let Err(error) = RuleSettings::from_toml(text) else { panic!("expected an error for {text}") };
            assert!(error.to_string().contains(expected), "error for {text}: {error}");
        }
    }

    #[test]
    fn label_value_cannot_leave_its_string_literal() {
        assert_eq!(format_matcher("a", "x\"}\n\u{2028}").unwrap(), r#"a="x\U00000022}\U0000000a\U00002028""#);
    }

    #[test]
    fn nodes_accept_any_separator_and_are_deduplicated() {
        let settings = RuleSettings::from_toml("nodes = '''n[1, 2], oss1\n  n1'''").unwrap();
        assert_eq!(settings.expected_nodes, ["n1", "n2", "oss1"]);
    }

    #[test]
    fn runbook_link_uses_grafana_unless_runbook_url_is_set() {
        let format_link = |text| RuleSettings::from_toml(text).unwrap().format_runbook_url("IoregimeBlind");
        assert_eq!(
            format_link("grafana_url = 'https://example.org/grafana/'"),
            "https://example.org/grafana/d/ioregime-runbook?var-alert=IoregimeBlind"
        );
        assert_eq!(format_link("runbook_url = 'https://example.org/a'"), "https://example.org/a#ioregimeblind");
    }
}
