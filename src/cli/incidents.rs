//! `ioregime incidents`: lists or shows the incidents of the daemon, or else those in the state directory.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use jiff::{Timestamp, ToSpan, ZonedDateTime, civil};
use tokio::task::spawn_blocking;

use super::{print_notice, stdout};
use crate::config::{Config, SYSTEM_STATE_DIRECTORY};
use crate::http::StatusClient;
use crate::incident::{IncidentList, StoreClient};
use crate::output::incident_text::{render_incident, render_incident_table};
use crate::util::format::{escape_control_characters, format_date_and_time};
use crate::util::units::parse_duration;

/// The timeout for reading the state directory.
const STORE_TIMEOUT: Duration = Duration::from_secs(10);

/// The arguments of `ioregime incidents`.
#[derive(Args)]
pub struct IncidentsArguments {
    /// Show this incident in full [default: list all, the newest first]
    pub id: Option<String>,
    /// List only the incidents that lasted past this time: 12h, 02:00, 2027-01-09 or "2027-01-09 02:00"
    #[arg(long, value_name = "TIME", conflicts_with = "id")]
    #[arg(value_parser = |text: &str| parse_since(text, &ZonedDateTime::now()))]
    pub since: Option<Timestamp>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// Runs `ioregime incidents`. If `should_query_daemon` is `false`, only the state directory is read.
pub async fn run_incidents(options: IncidentsArguments, config: &Config, should_query_daemon: bool) -> Result<()> {
    let daemon_list = if should_query_daemon { query_daemon(config).await? } else { None };
    let mut list = match daemon_list {
        Some(list) => list,
        None => read_state_directory(config).await?,
    };
    if let Some(error) = &list.store_error {
        print_notice(&format!("the incident store has a problem: {}", escape_control_characters(error)));
    }
    let since_ms = options.since.map(Timestamp::as_millisecond);
    list.incidents.retain(|incident| incident.end_ms.is_none() || incident.end_ms >= since_ms);
    if let Some(id) = &options.id {
        list.incidents.retain(|incident| incident.id == *id);
        ensure!(!list.incidents.is_empty(), "no incident has the id {id:?}; `ioregime incidents` lists the ids");
    }

    if options.json {
        return Ok(writeln!(stdout::open_raw_writer(), "{}", serde_json::to_string(&list)?)?);
    }
    let text = match (list.incidents.first(), since_ms) {
        (Some(incident), _) if options.id.is_some() => render_incident(incident),
        (Some(_), _) => render_incident_table(list.incidents.iter().map(|incident| &**incident)),
        (None, Some(since_ms)) => format!("no incidents since {}\n", format_date_and_time(since_ms)),
        (None, None) => "no incidents\n".into(),
    };
    Ok(write!(stdout::open_styled_writer(), "{text}")?)
}

/// Returns the daemon's incidents, or `None` if the request fails and the address belongs to this node.
async fn query_daemon(config: &Config) -> Result<Option<IncidentList>> {
    let listen_address = config.listen.clone();
    let client = spawn_blocking(move || StatusClient::new(&listen_address)).await?;
    let is_own_address = client.is_own_address();
    let reason = match spawn_blocking(move || client.fetch_incidents()).await? {
        Ok(list) => return Ok(Some(list)),
        Err(error) => format!("cannot query the daemon at {} for incidents ({error})", config.listen),
    };
    ensure!(is_own_address, "{reason}");
    print_notice(&format!("{reason}; reading the state directory"));
    Ok(None)
}

async fn read_state_directory(config: &Config) -> Result<IncidentList> {
    let state_directory = config.state_dir.as_deref().context("there is no state directory; set --state-dir")?;
    let client = StoreClient::new(state_directory, config.find_service_user());
    let store_path = client.get_store_path();
    let list = client.load_incidents(STORE_TIMEOUT).await.map_err(|error| anyhow!(error))?;
    if list.incidents.is_empty() && state_directory != SYSTEM_STATE_DIRECTORY {
        print_notice(&format!(
            "{} has no incidents; those of the systemd service are under {SYSTEM_STATE_DIRECTORY}, which root can read",
            store_path.display()
        ));
    }
    Ok(list)
}

/// Parses a duration before `now`, an RFC 3339 time, or a date or time in the time zone of `now`. A time of day means
/// its latest occurrence.
fn parse_since(text: &str, now: &ZonedDateTime) -> Result<Timestamp> {
    let text = text.trim();
    if let Ok(duration) = parse_duration(text, Duration::ZERO..=Duration::MAX) {
        return Ok(now.timestamp().saturating_sub(duration)?);
    }
    if let Ok(timestamp) = text.parse() {
        return Ok(timestamp);
    }
    let local_time = match (text.parse::<civil::DateTime>(), text.parse::<civil::Time>()) {
        (Ok(date_and_time), _) => date_and_time,
        (_, Ok(time)) if text.contains(':') => {
            let day_count = i32::from(time > now.time());
            now.date().checked_sub(day_count.days())?.to_datetime(time)
        }
        _ => {
            return Err(anyhow!("expected a duration such as 12h, a time such as 02:00, or a date such as 2027-01-09"));
        }
    };
    Ok(local_time.to_zoned_datetime(now.time_zone().clone())?.timestamp())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::create_proptest_config;

    fn parse_at_fixed_time(text: &str) -> Option<String> {
        let now = "2027-01-09T08:00+01:00[+01:00]".parse().unwrap();
        parse_since(text, &now).ok().map(|timestamp| timestamp.to_string())
    }

    #[test]
    fn since_accepts_durations_and_local_and_absolute_times() {
        for (text, expected) in [
            ("12h", "2027-01-08T19:00:00Z"),
            ("02:10", "2027-01-09T01:10:00Z"),
            ("22:00", "2027-01-08T21:00:00Z"),
            ("2027-01-05", "2027-01-04T23:00:00Z"),
            ("2027-01-05 02:10", "2027-01-05T01:10:00Z"),
            ("2027-01-05T02:10:00Z", "2027-01-05T02:10:00Z"),
        ] {
            assert_eq!(parse_at_fixed_time(text).as_deref(), Some(expected), "--since {text}");
        }
        for text in ["", "12", "25:00", "last week"] {
            assert_eq!(parse_at_fixed_time(text), None, "--since {text}");
        }
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn duration_or_time_of_day_is_never_in_future(text in "[0-9]{1,12}[smhdw]|[01][0-9]:[0-5][0-9]") {
            let now = Timestamp::from_second(1_800_000_000).unwrap().to_zoned_datetime(jiff::tz::TimeZone::UTC);
            prop_assert!(parse_since(&text, &now).unwrap() <= now.timestamp());
        }
    }
}
