//! Tests stacked interfaces, RDMA ports and LNet's conditions on mock nodes.

use ioregime::config::Config;
use ioregime::output::check_report::CheckReport;
use ioregime::recording::RecordingRootFs;
use ioregime::regime::{ConditionKind, Regime, ResourceKind};
use ioregime::source::{ReadHints, Sample};
use ioregime::sys::clock::SampleTime;
use rustix::io::Errno;

use crate::support::*;

const PORT_DIRECTORY: &str = "sys/class/infiniband/mlx5_0/ports/1";
const LNET_DIRECTORY: &str = "sys/kernel/debug/lnet";
const NID: &str = "10.0.0.1@o2ib";

/// Adds the interface `name` with the speed `megabits`, and with the additional `files` in its sysfs directory.
fn add_interface(node: &mut MockNode, name: &str, megabits: &str, files: &[(&str, &str)]) {
    for &(path, text) in [("ifindex", "2"), ("speed", megabits)].iter().chain(files) {
        node.root_fs.set_file(format!("sys/class/net/{name}/{path}"), text);
    }
}

/// Creates a node with `bond0.7` on `bond0`, whose members `eth0` and `eth1` have 10 Gbit/s each.
fn create_bonded_node(mode: &str, bond_megabits: &str) -> MockNode {
    let mut node = MockNode::with_files(&[]);
    for member in ["eth0", "eth1"] {
        add_interface(&mut node, member, "10000", &[("device/vendor", "")]);
    }
    add_interface(&mut node, "bond0", bond_megabits, &[("bonding/mode", mode), ("bonding/slaves", "eth0 eth1")]);
    add_interface(&mut node, "bond0.7", bond_megabits, &[("lower_bond0/mtu", "")]);
    node
}

/// Creates a node with the port `mlx5_0/1`, whose `rate` is 40 Gbit/s.
fn create_rdma_node(link_layer: &str) -> MockNode {
    let mut node = MockNode::with_files(&[]);
    for (path, text) in [("rate", "40 Gb/sec (4X QDR)"), ("link_layer", link_layer), ("counters/port_xmit_data", "1")] {
        node.root_fs.set_file(format!("{PORT_DIRECTORY}/{path}"), text);
    }
    node
}

/// Simulates 10 s in which each link receives the given Gbit/s. Returns the name and the regime of each reported link.
fn simulate_traffic(node: &mut MockNode, gigabit_rates: &[(&str, f64)]) -> Vec<(String, Regime)> {
    for second in 1..=10 {
        let mut net_dev = String::from("\n\n");
        for &(name, gigabits) in gigabit_rates {
            let byte_count = (gigabits * 1.25e8) as u64 * second;
            if name == "mlx5_0/1" {
                node.root_fs.set_file(format!("{PORT_DIRECTORY}/counters/port_rcv_data"), (byte_count / 4).to_string());
            } else {
                net_dev += &format!("{name}: {byte_count} 0 0 0 0 0 0 0 1 0 0 0 0 0 0 0\n");
            }
        }
        node.root_fs.set_file("proc/net/dev", net_dev);
        node.advance_and_scrape(1);
    }
    let links = node.get_snapshot().assessment.resources.iter().filter(|resource| resource.kind == ResourceKind::Link);
    links.map(|resource| (resource.name.to_string(), resource.regime)).collect()
}

/// Returns the names of the `links` that are full.
fn list_full_links(links: &[(String, Regime)]) -> Vec<&str> {
    links.iter().filter(|(_, regime)| *regime == Regime::Network).map(|(name, _)| name.as_str()).collect()
}

#[test]
fn bond_is_reported_once_and_member_only_if_it_alone_is_full() {
    for (mode, bond_megabits, [eth0_rate, eth1_rate], expected_full_links) in [
        ("802.3ad 4", "20000", [9.6, 9.6], &["bond0"][..]),
        ("802.3ad 4", "20000", [6.0, 6.0], &[]),
        ("802.3ad 4", "20000", [0.5, 9.6], &["eth1"]),
        ("balance-rr 0", "20000", [9.6, 9.6], &["bond0"]),
        ("balance-xor 2", "-1", [9.6, 9.6], &["eth0", "eth1"]),
        ("active-backup 1", "10000", [9.6, 0.0], &["bond0"]),
        ("balance-tlb 5", "20000", [9.6, 0.0], &["eth0"]),
        ("balance-alb 6", "20000", [5.0, 4.6], &[]),
        ("broadcast 3", "10000", [4.8, 4.8], &[]),
        ("broadcast 3", "10000", [9.6, 9.6], &["eth0", "eth1"]),
    ] {
        let sum = eth0_rate + eth1_rate;
        let rates = [("eth0", eth0_rate), ("eth1", eth1_rate), ("bond0", sum), ("bond0.7", sum)];
        let links = simulate_traffic(&mut create_bonded_node(mode, bond_megabits), &rates);
        assert_eq!(list_full_links(&links), expected_full_links, "{mode} with {rates:?}");
        let has_duplicate = links.iter().any(|(name, regime)| name != "bond0" && *regime != Regime::Network);
        assert!(!has_duplicate, "{mode} with {rates:?} reports {links:?}");
    }
}

#[test]
fn stacked_interface_is_exported_and_is_assessed_only_with_configured_bandwidth() {
    let mut node = create_bonded_node("802.3ad 4", "20000");
    node.config = Config::from_toml("limits.'bond0.7'.bandwidth = '2 Gbit/s'").unwrap();
    let links = simulate_traffic(&mut node, &[("eth0", 1.0), ("eth1", 1.0), ("bond0", 2.0), ("bond0.7", 2.0)]);
    assert_eq!(list_full_links(&links), ["bond0.7"]);
    let scrape = node.scrape_metrics();
    let layer_counts =
        ["layer=physical", "layer=aggregate", "layer=stacked"].map(|label| scrape.sum_series("network_info", &[label]));
    assert_eq!(layer_counts, [Some(2.0), Some(1.0), Some(1.0)]);
    assert_eq!(scrape.find_value("network_bytes_total", &["device=bond0.7", "direction=receive"]), Some(2.5e9));
}

#[test]
fn team_under_bridge_is_reported_once() {
    let mut node = create_bonded_node("", "");
    add_interface(&mut node, "team0", "20000", &[("lower_eth0/mtu", ""), ("lower_eth1/mtu", "")]);
    add_interface(&mut node, "br0", "20000", &[("bridge/stp_state", ""), ("lower_team0/mtu", "")]);
    let links = simulate_traffic(&mut node, &[("eth0", 9.6), ("eth1", 9.6), ("team0", 19.2), ("br0", 19.2)]);
    assert_eq!(links, [("team0".into(), Regime::Network)]);
}

#[test]
fn ipoib_traffic_is_assessed_once_at_its_port() {
    for (ipoib_rate, expected_regime) in [(31.0, Regime::Network), (1.0, Regime::Healthy)] {
        let mut node = create_rdma_node("InfiniBand");
        add_interface(&mut node, "ib0", "40000", &[("type", "32"), ("device/infiniband/mlx5_0/node_type", "")]);
        let links = simulate_traffic(&mut node, &[("ib0", ipoib_rate), ("mlx5_0/1", 31.0)]);
        assert_eq!(links, [("mlx5_0/1".into(), expected_regime)], "IPoIB at {ipoib_rate} Gbit/s");
    }
}

#[test]
fn roce_port_has_speed_of_its_interface_and_shares_it_with_ip_traffic() {
    for (ip_rate, roce_rate, expected_full_links) in
        [(30.0, 18.0, &["mlx5_0/1"][..]), (20.0, 18.0, &[]), (48.0, 0.1, &["eth0"])]
    {
        let mut node = create_rdma_node("Ethernet");
        node.root_fs.set_file(format!("{PORT_DIRECTORY}/gid_attrs/ndevs/0"), "eth0\n");
        add_interface(&mut node, "eth0", "50000", &[("device/vendor", "")]);
        let links = simulate_traffic(&mut node, &[("eth0", ip_rate), ("mlx5_0/1", roce_rate)]);
        assert_eq!(list_full_links(&links), expected_full_links, "IP at {ip_rate} and RoCE at {roce_rate} Gbit/s");
        assert_eq!(node.scrape_metrics().find_value("infiniband_speed_bytes_per_second", &[]), Some(6.25e9));
    }
}

#[test]
fn counter_with_read_error_omits_only_own_series() {
    let mut node = create_rdma_node("InfiniBand");
    node.root_fs.errors.insert(format!("{PORT_DIRECTORY}/counters/port_rcv_data"), Errno::INVAL.raw_os_error());
    let scrape = node.advance_and_scrape(1);
    let byte_counts =
        ["direction=receive", "direction=transmit"].map(|label| scrape.find_value("infiniband_bytes_total", &[label]));
    assert_eq!(byte_counts, [None, Some(4.0)]);
    assert_eq!(scrape.find_value("source_up", &["source=infiniband"]), Some(0.0));
}

#[test]
fn check_names_links_without_counter_or_speed() {
    let mut node = create_rdma_node("InfiniBand");
    for name in ["eth0", "eth1"] {
        add_interface(&mut node, name, "-1", &[("device/vendor", "")]);
    }
    node.config = Config::from_toml("limits.eth1.bandwidth = '10 Gbit/s'").unwrap();
    simulate_traffic(&mut node, &[("eth0", 1.0), ("eth1", 1.0), ("veth0", 1.0)]);
    let mut report = CheckReport::default();
    report.add_limits(&node.config, node.get_snapshot());
    report.add_sources(node.get_snapshot());
    let text = report.as_str();
    let rows_without_speed: Vec<_> = text.lines().filter(|line| line.contains("no link speed")).collect();
    assert!(matches!(rows_without_speed[..], [row] if row.contains("limits.eth0")), "{text}");
    assert!(text.contains("no usable byte counter for mlx5_0/1 (receive)"), "{text}");
}

/// Writes LNet's `stats` with `message_count` sent messages, and `nis` with a negative historical minimum.
fn set_lnet_files(node: &mut MockNode, message_count: u64, dropped_count: u64, free_credits: i64) {
    let stats = format!("0 9 0 {message_count} 0 0 {dropped_count} {message_count} 0 0 0\n");
    node.root_fs.set_file(format!("{LNET_DIRECTORY}/stats"), stats);
    let table = format!("nid status alive refs peer rtr max tx min\n{NID} up -1 1 8 0 64 {free_credits} -900\n");
    node.root_fs.set_file(format!("{LNET_DIRECTORY}/nis"), table);
}

/// Simulates 150 s with 10,000 messages per second. `get_values` returns the dropped messages and the free credits in
/// one second. Returns the first and the last second with a condition, which must be of `expected_kind`.
fn simulate_lnet(expected_kind: ConditionKind, get_values: impl Fn(u64) -> (u64, i64)) -> Option<(u64, u64)> {
    let mut node = MockNode::with_files(&[]);
    let mut dropped_total = 70_000;
    let mut seconds = Vec::new();
    for second in 0..150 {
        let (dropped_count, free_credits) = get_values(second);
        dropped_total += dropped_count;
        set_lnet_files(&mut node, second * 10_000, dropped_total, free_credits);
        node.advance_and_sample(1);
        for condition in &node.get_verdict().conditions {
            assert_eq!(condition.kind, expected_kind, "second {second}");
            seconds.push(second);
        }
    }
    Some((*seconds.first()?, *seconds.last()?))
}

#[test]
fn credits_are_condition_only_while_persistently_negative() {
    let simulate_queue = |has_queue: fn(u64) -> bool| {
        simulate_lnet(ConditionKind::LnetCreditsExhausted, |second| (0, if has_queue(second) { -40 } else { 3 }))
    };
    assert_eq!(simulate_queue(|_| false), None);
    assert_eq!(simulate_queue(|second| second % 15 < 8), None);
    assert_eq!(simulate_queue(|second| (20..60).contains(&second)), Some((40, 63)));
}

#[test]
fn drops_are_condition_only_in_three_consecutive_intervals() {
    let simulate_drops =
        |count_drops: fn(u64) -> u64| simulate_lnet(ConditionKind::LnetDrops, |second| (count_drops(second), 64));
    assert_eq!(simulate_drops(|second| second % 2), None);
    assert_eq!(simulate_drops(|second| if (25..35).contains(&second) { 5000 } else { 0 }), None);
    assert_eq!(simulate_drops(|second| if (20..80).contains(&second) { 50 } else { 0 }), Some((60, 119)));
}

#[test]
fn router_is_condition_while_one_of_its_routes_is_down() {
    let mut node = MockNode::with_files(&[]);
    set_lnet_files(&mut node, 0, 0, 64);
    for (first_state, second_state, expected_up_count, expected_summary) in [
        ("up", "down", 1.0, Some("LNet router 10.0.0.9@tcp is down, which leaves 1 of 2 routes to o2ib1")),
        ("down", "down", 0.0, Some("LNet router 10.0.0.8@tcp is down, and o2ib1 is unreachable")),
        ("up", "up", 2.0, None),
    ] {
        let routes = format!(
            "Routing disabled\nnet hops priority state router\n\
             o2ib1 -1 0 {first_state} 10.0.0.8@tcp\no2ib1 -1 0 {second_state} 10.0.0.9@tcp\n"
        );
        node.root_fs.set_file(format!("{LNET_DIRECTORY}/routes"), routes);
        let scrape = node.advance_and_scrape(15);
        assert_eq!(scrape.find_value("lnet_routes", &["network=o2ib1", "state=up"]), Some(expected_up_count));
        let conditions = &node.get_verdict().conditions;
        assert_eq!(conditions.len() as f64, 2.0 - expected_up_count);
        assert_eq!(conditions.first().map(|condition| &*condition.summary), expected_summary);
    }
}

#[test]
fn unreadable_routes_lose_no_counter_and_are_reported_in_every_sample() {
    let mut node = MockNode::with_files(&[]);
    set_lnet_files(&mut node, 7, 0, -1);
    node.root_fs.errors.insert(format!("{LNET_DIRECTORY}/routes"), Errno::IO.raw_os_error());
    for _ in 0..3 {
        let scrape = node.advance_and_scrape(1);
        assert_eq!(scrape.find_value("source_up", &["source=lnet"]), Some(0.0));
        assert_eq!(scrape.find_value("lnet_messages_total", &["direction=send"]), Some(7.0));
    }
}

#[test]
fn only_nis_is_read_more_often_while_messages_are_queued() {
    for (free_credits, expected_counts) in [(64, [4, 4, 4, 0]), (-1, [4, 60, 4, 0])] {
        let mut node = MockNode::with_files(&[]);
        for file_name in ["routes", "peers"] {
            node.root_fs.set_file(format!("{LNET_DIRECTORY}/{file_name}"), "");
        }
        set_lnet_files(&mut node, 0, 0, free_credits);
        let mut sample = Sample::default();
        let mut read_counts = [0; 4];
        for second in 0..60 {
            let mut recorder = RecordingRootFs::new(&mut node.root_fs);
            let time = SampleTime { unix_ms: 0, monotonic_ms: second * 1000 };
            sample = sample.read_next_sample(&mut recorder, time, &ReadHints::default());
            for (count, file_name) in read_counts.iter_mut().zip(["stats", "nis", "routes", "peers"]) {
                *count += u32::from(recorder.frame.files.contains_key(&format!("{LNET_DIRECTORY}/{file_name}")));
            }
        }
        assert_eq!(read_counts, expected_counts, "reads of stats, nis, routes and peers with {free_credits} credits");
    }
}

#[test]
fn link_with_only_monitoring_traffic_is_idle() {
    for (gigabits, expected_count) in [(0.000_2, 0), (0.002, 1)] {
        let mut node = MockNode::with_files(&[]);
        add_interface(&mut node, "eth0", "10000", &[("device/vendor", "")]);
        assert_eq!(simulate_traffic(&mut node, &[("eth0", gigabits)]).len(), expected_count, "{gigabits} Gbit/s");
    }
}
