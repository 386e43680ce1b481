//! The responses of a cluster in which job 9001 floods `scratch-OST0003` on `oss0`.
//!
//! Job 4711 has run on one node with 4 CPUs for the last 30 minutes. In the last 10 of them, it has lost 3 CPUs.

use super::mock_prometheus::{MockResponse, NOW_SECONDS, QueryRequest, create_success_response};

const JOB_START_SECONDS: i64 = NOW_SECONDS - 1800;
const FLOOD_START_SECONDS: i64 = NOW_SECONDS - 600;
const CLIENT_VERDICT: &str = "instance=node1 regime=bandwidth cause=external_load kind=ost resource=scratch-OST0003 \
    server=10.0.1.10@tcp scope=shared confidence=firm";
const SERVER_VERDICT: &str =
    "instance=oss0 regime=bandwidth cause=own_load kind=disk resource=sde scope=shared confidence=firm";
const SERVED_TARGET: &str = "instance=oss0 fs=scratch target=OST0003";
const CONSUMER: &str = "instance=oss0 resource=sde consumer_kind=job consumer=9001";

/// Answers a query of `top` or `job`. Only the job 4711 has series.
pub fn handle_request(request: &QueryRequest) -> MockResponse {
    if request.get_query().contains("jobid=") && !request.get_query().contains(r#"{jobid="4711"}"#) {
        create_success_response(Vec::new())
    } else if request.path.ends_with("/api/v1/query_range") {
        handle_range_query(request)
    } else {
        handle_instant_query(request)
    }
}

fn handle_instant_query(request: &QueryRequest) -> MockResponse {
    let query = request.get_query();
    let healthy_verdicts = Vec::from_iter((2..=8).map(|index| format!("instance=node{index} regime=healthy")));
    let verdict_labels = healthy_verdicts.iter().map(String::as_str).chain([CLIENT_VERDICT, SERVER_VERDICT]);
    let verdicts = Vec::from_iter(verdict_labels.map(|labels| (labels, 1.0)));
    let values: &[(&str, f64)] = match query {
        "vector(time())" => &[("", NOW_SECONDS as f64)],
        _ if query.starts_with("count(") => &[("", 1.0)],
        _ if query.starts_with("group by (instance, regime, cause") => &verdicts,
        _ if query.starts_with("count by (kind, resource") => {
            &[("kind=ost resource=scratch-OST0003 fs=scratch server=10.0.1.10@tcp regime=bandwidth", 1.0)]
        }
        _ if query.starts_with("up == 0") => &[("instance=node9", 0.0)],
        _ if query.contains("waiting_tasks") => &[("instance=node1", 3.0)],
        _ if query.contains("regime_start") => &[("instance=node1", FLOOD_START_SECONDS as f64)],
        _ if query.contains("recovery_status") => &[(SERVED_TARGET, 1.0)],
        _ if query.contains("top_consumer_ratio") => &[(CONSUMER, 0.9)],
        _ if query.contains("job_bytes") => &[("fs=scratch jobid=9001", 3e9), ("fs=scratch jobid=4711", 1e9)],
        _ if query.contains("ioregime_condition") => &[("instance=oss1 condition=pool_degraded resource=tank", 1.0)],
        _ => &[],
    };
    create_success_response(
        values.iter().map(|&(labels, value)| request.create_series(labels, |_| Some(value))).collect(),
    )
}

fn handle_range_query(request: &QueryRequest) -> MockResponse {
    // The series is `constant + slope * t`, where `t` is the time since `start_seconds`.
    let create_linear = |labels, start_seconds: i64, constant: f64, slope: f64| {
        request.create_series(labels, |time| {
            (time > start_seconds).then(|| constant + slope * (time - start_seconds) as f64)
        })
    };
    let query = request.get_query();
    let series = match query {
        _ if query.contains("count_over_time(ioregime_batch") => {
            create_linear("instance=node1", JOB_START_SECONDS, 1.0, 0.0)
        }
        _ if query.contains("allocated_cpus") => create_linear("instance=node1", JOB_START_SECONDS, 4.0, 0.0),
        _ if query.contains("job_cpu_seconds") => create_linear("instance=node1", JOB_START_SECONDS, 0.0, 1.0),
        _ if query.contains("job_wait_seconds") => create_linear("instance=node1", FLOOD_START_SECONDS, 0.0, 3.0),
        _ if query.contains("lost_cpu") => {
            create_linear("instance=node1 regime=bandwidth", FLOOD_START_SECONDS, 0.0, 3.0)
        }
        _ if query.contains("lustre_job_bytes") => {
            create_linear("instance=oss0 fs=scratch op=read", JOB_START_SECONDS, 0.0, 1e6)
        }
        _ if query.contains("lustre_job_operations") => {
            create_linear("instance=oss0 fs=scratch op=read", JOB_START_SECONDS, 0.0, 1.0)
        }
        _ if query.contains("recovery_status") => create_linear(SERVED_TARGET, 0, 1.0, 0.0),
        _ if query.contains("sum_over_time(ioregime_top") => create_linear(CONSUMER, FLOOD_START_SECONDS, 0.9, 0.0),
        _ if query.contains("top_consumer_ratio") => create_linear(CONSUMER, FLOOD_START_SECONDS, 1.0, 0.0),
        _ if query.contains(r#"instance=~"node1""#) => create_linear(CLIENT_VERDICT, FLOOD_START_SECONDS, 1.0, 0.0),
        _ if query.contains(r#"instance=~"oss0""#) => create_linear(SERVER_VERDICT, FLOOD_START_SECONDS, 1.0, 0.0),
        _ => return create_success_response(Vec::new()),
    };
    create_success_response(vec![series])
}
