//! Tests `ioregime audit`, its profiles and stripe layouts.

use std::path::Path;

use ioregime::audit::{
    AuditFinding, AuditProfile, LayoutSources, StripeSettings, TunableValue, audit_layout, audit_tunables,
    read_default_striping, read_tunables,
};
use ioregime::source::lustre::stripe_layout;

use crate::support::*;

const MIB: u32 = 1 << 20;
const RAID0_PATTERN: u32 = 0x1;
const MDT_PATTERN: u32 = 0x100;
/// A plain `lustre.lov` attribute, captured from Lustre 2.17.
const PLAIN_LAYOUT_HEX: &str = "d00bd10b0100000005000000000000000104000002000000000040000200ffff\
    000400800200000002000000000000000000000001000000000400000300000002000000000000000000000002000000";
/// A composite `lustre.lov` attribute, captured from Lustre 2.17.
const COMPOSITE_LAYOUT_HEX: &str = "d00bd60bd8000000020000000000020000000000000000000000000000000000\
    010000001000000000000000000000000000100000000000800000003800000000000000000000000000000000000000\
    02000000000000000000100000000000ffffffffffffffffb80000002000000000000000000000000000000000000000\
    d00bd10b0100000000000000000000000000000000000000000010000100ffff000400000300000004000000000000000000000002000000\
    d00bd10b0100000000000000000000000000000000000000000040000200ffff";

/// Returns the decoded bytes of `PLAIN_LAYOUT_HEX` and `COMPOSITE_LAYOUT_HEX`.
pub fn decode_captured_layouts() -> [Vec<u8>; 2] {
    [PLAIN_LAYOUT_HEX, COMPOSITE_LAYOUT_HEX].map(decode_hex)
}

fn decode_hex(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|offset| u8::from_str_radix(&hex[offset..offset + 2], 16).unwrap()).collect()
}

fn audit_node(node: &mut MockNode, profile_text: &str) -> Vec<AuditFinding> {
    audit_tunables(&mut node.root_fs, &AuditProfile::from_toml(profile_text).unwrap())
}

fn collect_fix_lines(findings: &[AuditFinding]) -> Vec<&str> {
    findings.iter().flat_map(|finding| &finding.fix_lines).map(String::as_str).collect()
}

fn set_parameter_on_all_devices(node: &mut MockNode, name: &str, value: &str) {
    for (path, text) in &mut node.root_fs.files {
        if path.ends_with(&format!("/{name}")) {
            *text = format!("{value}\n");
        }
    }
}

#[test]
fn audit_of_default_client_lists_fixes_in_dependency_order() {
    let mut node = MockNode::new_lustre_client();
    node.root_fs.set_file("proc/meminfo", "MemTotal: 2097152 kB\n");
    let findings = audit_tunables(&mut node.root_fs, &AuditProfile::new_sas());
    assert!(findings.len() == 7 && findings.iter().all(AuditFinding::is_mismatch));
    let page_count = (16 << 20) / rustix::param::page_size();
    assert_eq!(
        collect_fix_lines(&findings).join("\n"),
        format!(
            "# The servers limit max_brw_size to 1 MiB. First, on each OSS: lctl set_param 'obdfilter.*.brw_size=16'. \
             Then remount on this node, and run all following commands:
# lctl set_param 'osc.*.max_pages_per_rpc={page_count}'
lctl set_param 'mdc.*.max_rpcs_in_flight=128'
lctl set_param 'osc.*.max_rpcs_in_flight=16'
# This node has insufficient memory: Lustre allows a quarter of 2 GiB, which is 512 MiB.
# lctl set_param 'osc.*.max_dirty_mb=1024'
# This node has insufficient memory: Lustre allows half of 2 GiB, which is 1024 MiB.
# lctl set_param 'llite.*.max_read_ahead_mb=2048'
lctl set_param 'llite.*.max_read_ahead_per_file_mb=256'
# Disabling checksums increases throughput, but data corruption on the network would not be detected.
# lctl set_param 'osc.*.checksums=0'"
        )
    );
}

#[test]
fn values_are_compared_in_reported_unit_and_grouped_by_value() {
    let mut node = MockNode::new_lustre_client();
    set_parameter_on_all_devices(
        &mut node,
        "max_pages_per_rpc",
        &((16 << 20) / rustix::param::page_size()).to_string(),
    );
    set_parameter_on_all_devices(&mut node, "max_dirty_mb", "1024.00");
    set_parameter_on_all_devices(&mut node, "checksum_type", "crc32 [crc32c] t10");
    *node.get_file_mut(&["OST0002", "/max_rpcs_in_flight"]) = "4\n".into();
    let profile = "[client]\n'osc.*.max_pages_per_rpc' = '16m'\n'osc.*.max_dirty_mb' = '1G'\nosc.'*'.checksum_type = 'crc32c'\n\
                   'llite.*.max_cached_mb' = { min = 1 }\n'osc.*.max_rpcs_in_flight' = { min = 6, max = 64 }";
    let findings = audit_node(&mut node, profile);
    let rows: Vec<_> = findings.iter().map(|finding| (finding.is_compliant, finding.device_count)).collect();
    assert_eq!(rows, [(true, 4), (false, 1), (true, 3), (true, 4), (true, 1), (true, 4)]);
    assert_eq!(
        collect_fix_lines(&findings),
        ["lctl set_param 'osc.lustre-OST0002-osc-ffff8ab7b879e000.max_rpcs_in_flight=6'"]
    );
}

#[test]
fn rules_for_other_role_or_backend_are_skipped() {
    let findings = audit_tunables(&mut MockNode::new_lustre_server().root_fs, &AuditProfile::new_sas());
    assert_eq!(
        findings.iter().map(|finding| &*finding.parameter).collect::<Vec<_>>(),
        ["obdfilter.*.brw_size", "obdfilter.*.precreate_batch"]
    );

    let format_cache_path = |target| format!("sys/fs/lustre/osd-ldiskfs/fs-{target}/read_cache_enable");
    let mut node = MockNode::with_files(&[
        ("sys/fs/lustre/obdfilter/fs-OST0000/x", ""),
        (&format_cache_path("OST0000"), "1"),
        (&format_cache_path("MDT0000"), "1"),
    ]);
    let findings = audit_node(&mut node, "[oss]\n'osd-ldiskfs.*.read_cache_enable' = false");
    assert_eq!(collect_fix_lines(&findings), ["lctl set_param 'osd-ldiskfs.fs-OST*.read_cache_enable=0'"]);
}

/// Runs `ioregime audit` with one client rule, checks `passed` against the exit status, and returns the exit status.
fn run_audit_command(root_path: &Path, rule: &str, extra_arguments: &[&str]) -> i32 {
    let profile_path = root_path.join("profile.toml");
    write_file(&profile_path, &format!("[client]\n{rule}\n[layout]\nstripe_count = -1"));
    let mut command = create_command();
    command.args(["audit", "--json", "--root"]).arg(root_path).arg("--profile").arg(profile_path);
    let output = run_command(command.args(extra_arguments));
    assert_eq!(
        output.parse_json()["passed"],
        output.code == 0,
        "JSON field `passed` for rule {rule} should match exit status {}",
        output.code
    );
    output.code
}

#[test]
fn exit_status_distinguishes_pass_mismatch_and_unreadable() {
    let root_directory = unpack_archive(&get_project_path("tests/data/live-2.17-client.tar.zst"));
    assert_eq!(run_audit_command(root_directory.path(), "'osc.*.checksums' = 1", &[]), 0);
    assert_eq!(run_audit_command(root_directory.path(), "'osc.*.checksums' = 0", &[]), 1);
    assert_eq!(run_audit_command(root_directory.path(), "'osc.*.chekcsums' = 1", &[]), 2);
    assert_eq!(run_audit_command(root_directory.path(), "'ocs.*.checksums' = 1", &[]), 2);
    assert_eq!(run_audit_command(root_directory.path(), "'osc.*.checksums' = 1", &["--dir", "/proc"]), 2);
    let root_without_lustre = create_temp_dir();
    write_file(root_without_lustre.path().join("proc/stat"), "");
    assert_eq!(run_audit_command(root_without_lustre.path(), "'osc.*.checksums' = 1", &[]), 2);
}

#[test]
fn read_tunables_returns_distinct_readable_values() {
    let mut node = MockNode::new_lustre_client();
    *node.get_file_mut(&["OST0002", "/max_rpcs_in_flight"]) = "4\n".into();
    let profile =
        AuditProfile::from_toml("[client]\n'osc.*.max_rpcs_in_flight' = 16\n'osc.*.no_such_name' = 1").unwrap();
    let expected =
        ["4", "8"].map(|value| TunableValue { parameter: "osc.*.max_rpcs_in_flight".into(), value: value.into() });
    assert_eq!(read_tunables(&mut node.root_fs, &profile), expected);
}

#[test]
fn role_with_unlistable_directory_is_reported_as_unreadable() {
    let mut node = MockNode::new_lustre_client();
    let profile = "[oss]\n'obdfilter.*.brw_size' = 4";
    assert!(audit_node(&mut node, profile).is_empty());
    node.root_fs.errors.insert("proc/fs/lustre/obdfilter".into(), rustix::io::Errno::IO.raw_os_error());
    assert_contains(audit_node(&mut node, profile)[0].read_error.as_ref().unwrap(), "obdfilter cannot be read");
}

#[test]
fn invalid_profile_error_names_rule_and_cause() {
    for (text, expected) in [
        ("", "no rule"),
        ("[clients]\na = 1", "did you mean `client`?"),
        ("[client]\n'osc.*.ping' = 1", "client.\"osc.*.ping\": ping is not a tunable"),
        ("[client]\n'../../etc/shadow' = 1", "not a parameter"),
        ("[client]\n'osc.*.max_dirty_mb' = '1,5G'", "\"1,5G\" is not a size"),
        ("[client]\n'osc.*.a' = { min = 2, max = 1 }", "`min` (2) is greater than `max` (1)"),
        ("[layout]\nstripe_count = 'all'", "layout.stripe_count: \"all\" is not a number"),
    ] {
        assert_contains(&AuditProfile::from_toml(text).unwrap_err().to_string(), expected);
    }
}

#[test]
fn captured_layouts_are_parsed() {
    // Each tuple is the `stripe_count`, `stripe_bytes` and `ost_indices` of one component.
    let parse_components = |bytes: &[u8]| -> Vec<_> {
        let components = stripe_layout::parse_layout(bytes).unwrap().into_iter();
        components.map(|component| (component.stripe_count, component.stripe_bytes, component.ost_indices)).collect()
    };
    let [plain, composite] = decode_captured_layouts();
    assert_eq!(parse_components(&plain), [(2, 4 << 20, vec![1, 2])]);
    assert_eq!(parse_components(&composite), [(1, 1 << 20, vec![2]), (2, 4 << 20, vec![])]);
}

#[test]
fn encoded_single_ost_layout_matches_captured_bytes() {
    let header = decode_hex("d00bd30b01000000000000000000000000000000000000000000100001000200");
    assert_eq!(stripe_layout::encode_single_ost_layout(2), [&header[..], b"ignore", &[0; 10]].concat());
}

#[test]
fn layout_is_pinned_only_if_plain_with_one_stripe_on_specified_ost() {
    let [plain, composite] = decode_captured_layouts();
    let single_stripe = &composite[128..184];
    assert!(stripe_layout::is_only_on_ost(single_stripe, 2));
    assert!(!stripe_layout::is_only_on_ost(single_stripe, 0));
    assert!(!stripe_layout::is_only_on_ost(&plain, 1));
    assert!(!stripe_layout::is_only_on_ost(&composite, 2));
}

#[test]
fn layout_audit_checks_stripe_count_and_size_separately() {
    let [plain, composite] = decode_captured_layouts();
    for (attribute, expected) in [
        (Some(encode_plain_layout(RAID0_PATTERN, -1, 4 * MIB)), [true, true]),
        (Some(plain), [false, true]),
        (Some(composite), [false, false]),
        (None, [false, false]),
    ] {
        let findings = audit_layout_attribute("/a", attribute, &AuditProfile::new_sas());
        assert_eq!(findings.iter().map(|finding| finding.is_compliant).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn layout_fix_quotes_directory_name_for_shell() {
    let findings = audit_layout_attribute("/a b/$(x)'", None, &AuditProfile::new_sas());
    let script = format!("printf '%s\\n' {}", findings[0].fix_lines[0]);
    let words = run_checked_command(std::process::Command::new("sh").arg("-c").arg(script));
    assert_eq!(words, "lfs\nsetstripe\n-c\n-1\n-S\n4194304\n/a b/$(x)'\n");
}

#[test]
fn daemon_with_profile_exports_mismatches() {
    let root_directory = unpack_archive(&get_project_path("tests/data/live-2.17-client.tar.zst"));
    let daemon =
        DaemonProcess::start_with_options("canary = []", |command| command.arg("--root").arg(root_directory.path()));
    assert_eq!(daemon.scrape_metrics().sum_series("audit_mismatches", &[]), None);
    write_file(daemon.get_path("config.toml"), "canary = []\naudit.profile = 'sas'");
    daemon.wait_for_metric("audit_mismatches", &["parameter=osc.*.checksums"], |device_count| device_count == 4.0);
    assert_contains(&daemon.fetch_status()["notes"].to_string(), "osc.*.max_dirty_mb");
}

#[test]
fn fix_with_unmet_precondition_or_corruption_risk_is_commented_out() {
    let mut node = MockNode::new_lustre_client();
    node.root_fs.files.retain(|path, _| !path.ends_with("/import"));
    let profile = "[client]\n'osc.*.checksums' = 'off'\n'osc.*.max_pages_per_rpc' = '4M'\n\
                   'llite.*.max_read_ahead_per_file_mb' = 4096\n'mdc.*.max_mod_rpcs_in_flight' = 8";
    let findings = audit_node(&mut node, profile);
    assert!(
        collect_fix_lines(&findings).len() == 8
            && collect_fix_lines(&findings).iter().all(|line| line.starts_with("# ")),
        "expected 8 commented-out fix lines in {findings:?}"
    );
    let findings =
        audit_node(&mut node, "[client]\n'mdc.*.max_mod_rpcs_in_flight' = 8\n'mdc.*.max_rpcs_in_flight' = 9");
    assert!(collect_fix_lines(&findings).iter().all(|line| line.starts_with("lctl ")));
}

#[test]
fn layout_fix_is_commented_out_only_for_composite_layout() {
    let [_, composite] = decode_captured_layouts();
    let profile = AuditProfile::from_toml("layout.stripe_count = { max = 1 }").unwrap();
    let plain_findings = audit_layout_attribute("/a", Some(encode_plain_layout(RAID0_PATTERN, -1, 4 * MIB)), &profile);
    assert_eq!(plain_findings[0].fix_lines[0], "lfs setstripe -c 1 -S 4194304 /a");
    let composite_findings = audit_layout_attribute("/a", Some(composite), &profile);
    assert_eq!(composite_findings[0].fix_lines[1], "# lfs setstripe -c 1 -S 4194304 /a");
}

fn audit_layout_attribute(directory: &str, attribute: Option<Vec<u8>>, profile: &AuditProfile) -> Vec<AuditFinding> {
    audit_layout(directory.as_ref(), &create_layout_sources(attribute, None).resolve_striping(), profile)
}

/// Creates the layout sources of a directory whose file system defaults to `stripe_count` 1 and `stripe_size` 1 MiB.
fn create_layout_sources(attribute: Option<Vec<u8>>, top_attribute: Option<Vec<u8>>) -> LayoutSources {
    let defaults = Some(StripeSettings { stripe_count: 1, stripe_bytes: MIB.into() });
    LayoutSources { attribute, top_attribute: Ok(top_attribute), defaults }
}

/// Serializes a plain layout as Lustre's `struct lov_user_md_v1`.
fn encode_plain_layout(pattern: u32, stripe_count: i16, stripe_bytes: u32) -> Vec<u8> {
    let words = [0x0BD1_0BD0, pattern, 0, 0, 0, 0, stripe_bytes].map(u32::to_ne_bytes);
    [words.as_flattened(), &stripe_count.to_ne_bytes(), &[0xff; 2]].concat()
}

/// Encodes a `lov_comp_md_v1` from the `lcme_flags` and the layout of each component.
fn encode_composite_layout(components: &[(u32, Vec<u8>)]) -> Vec<u8> {
    let mut bytes = vec![0; 32 + 48 * components.len()];
    bytes[..4].copy_from_slice(&0x0BD6_0BD0u32.to_ne_bytes());
    bytes[14..16].copy_from_slice(&(components.len() as u16).to_ne_bytes());
    for (index, (flags, layout)) in components.iter().enumerate() {
        for (field_offset, value) in [(4, *flags), (24, bytes.len() as u32), (28, layout.len() as u32)] {
            bytes[32 + 48 * index + field_offset..][..4].copy_from_slice(&value.to_ne_bytes());
        }
        bytes.extend(layout);
    }
    bytes
}

fn audit_layout_sources(sources: LayoutSources) -> Vec<AuditFinding> {
    let profile = AuditProfile::from_toml("[layout]\nstripe_count = { min = 2 }\nstripe_size = '4M'").unwrap();
    audit_layout("/a".as_ref(), &sources.resolve_striping(), &profile)
}

#[test]
fn layout_with_inherited_values_matches_mds_resolution() {
    let encode_plain = |stripe_count, stripe_bytes| encode_plain_layout(RAID0_PATTERN, stripe_count, stripe_bytes);
    let encode_composite = |layout| encode_composite_layout(&[(0, layout)]);
    for (attribute, top_attribute, expected) in [
        (Some(encode_plain(0, 0)), Some(encode_plain(3, 4 * MIB)), [("3", true), ("4194304", true)]),
        (Some(encode_plain(2, 0)), Some(encode_plain(3, 0)), [("2", true), ("1048576", false)]),
        (Some(encode_plain(0, 4 * MIB)), Some(encode_composite(encode_plain(3, 0))), [("1", false), ("4194304", true)]),
        (
            Some(encode_composite(encode_plain(0, 0))),
            Some(encode_plain(3, 4 * MIB)),
            [("1", false), ("1048576", false)],
        ),
        (None, None, [("1", false), ("1048576", false)]),
    ] {
        let findings = audit_layout_sources(create_layout_sources(attribute, top_attribute));
        let results: Vec<_> =
            findings.iter().map(|finding| (finding.actual.as_deref().unwrap(), finding.is_compliant)).collect();
        assert_eq!(results, expected);
    }
}

#[test]
fn layout_with_unreadable_parent_is_unreadable_only_with_inheritance() {
    let encode_plain = |stripe_count| Some(encode_plain_layout(RAID0_PATTERN, stripe_count, 4 * MIB));
    let create_permission_error = || Err(std::io::ErrorKind::PermissionDenied.into());
    let findings = audit_layout_sources(LayoutSources {
        attribute: encode_plain(2),
        top_attribute: create_permission_error(),
        defaults: None,
    });
    assert!(findings.iter().all(|finding| finding.is_compliant));
    for top_attribute in [create_permission_error(), Ok(None)] {
        let findings =
            audit_layout_sources(LayoutSources { attribute: encode_plain(0), top_attribute, defaults: None });
        assert!(!findings[0].is_compliant && !findings[0].is_mismatch());
        assert_contains(findings[0].read_error.as_ref().unwrap(), "the layout inherits");
    }
}

#[test]
fn layout_with_dom_extension_or_parity_component_is_checked_by_data_on_osts() {
    let on_mdt = (0, encode_plain_layout(MDT_PATTERN, 0, MIB));
    let extension = (0x40, encode_plain_layout(RAID0_PATTERN, 0, 65_536));
    let parity = (0x80, encode_plain_layout(RAID0_PATTERN, 1, MIB));
    let is_compliant = |components: &[(u32, Vec<u8>)]| {
        let findings = audit_layout_sources(create_layout_sources(Some(encode_composite_layout(components)), None));
        findings.iter().all(|finding| finding.is_compliant)
    };
    let encode_on_osts = |stripe_count| (0, encode_plain_layout(RAID0_PATTERN, stripe_count, 4 * MIB));
    assert!(is_compliant(&[on_mdt.clone(), encode_on_osts(2), extension, encode_on_osts(-2), parity]));
    assert!(!is_compliant(&[on_mdt.clone(), encode_on_osts(1)]));
    assert!(!is_compliant(&[on_mdt]));
}

#[test]
fn layout_with_ost_list_is_parsed() {
    let mut bytes = [encode_plain_layout(RAID0_PATTERN, 2, 4 * MIB), vec![0; 16 + 2 * 24]].concat();
    bytes[..4].copy_from_slice(&0x0BD5_0BD0u32.to_ne_bytes());
    assert!(audit_layout_sources(create_layout_sources(Some(bytes), None)).iter().all(|finding| finding.is_compliant));
}

#[test]
fn default_striping_is_read_from_file_system_of_mount() {
    let mut node = MockNode::new_lustre_client();
    node.root_fs.set_file("sys/fs/lustre/lov/home-clilov-ffff0000/stripecount", "7\n");
    node.root_fs.set_file("sys/fs/lustre/lov/home-clilov-ffff0000/stripesize", "65536\n");
    for (text, stripe_count) in [("-1\n", -1), ("0\n", 1)] {
        *node.get_file_mut(&["lustre-clilov", "/stripecount"]) = text.into();
        let expected = StripeSettings { stripe_count, stripe_bytes: 4 << 20 };
        assert_eq!(read_default_striping(&mut node.root_fs, "1273:181606"), Some(expected));
    }
    assert_eq!(read_default_striping(&mut node.root_fs, "8:1"), None);
}

#[test]
fn audit_with_non_device_entries_passes_matching_profile() {
    let profile = "[client]\n'osc.*.checksums' = 1\n'ldlm.*.*.lru_max_age' = { min = 0 }\n\
                   [oss]\n'ost.OSS.*.threads_max' = { min = 1 }\n'osd-ldiskfs.*.read_cache_enable' = 0\n\
                   [mds]\n'osc.*.max_rpcs_in_flight' = 8";
    for (role, expected_parameters) in [
        ("client", ["ldlm.*.*.lru_max_age", "osc.*.checksums"]),
        ("server", ["osc.*.max_rpcs_in_flight", "ost.OSS.*.threads_max"]),
    ] {
        let root_directory = unpack_archive(&get_project_path(&format!("tests/data/live-2.17-{role}.tar.zst")));
        write_file(root_directory.path().join("profile.toml"), profile);
        for (path, text) in [
            ("sys/fs/lustre/ldlm/namespaces/MGC1@tcp/lru_max_age", "600"),
            ("sys/fs/lustre/osc/lustre-OST0000-osc-MDT0000/max_rpcs_in_flight", "8"),
            ("sys/fs/lustre/osd-ldiskfs/track_declares_assert", "0"),
            ("sys/fs/lustre/ost/OSS/uuid", "OSS_uuid"),
            ("sys/kernel/debug/shrinker/osc_cache-40/count", "0"),
        ] {
            write_file(root_directory.path().join(path), text);
        }
        let osc_directory = root_directory.path().join("sys/kernel/debug/lustre/osc");
        std::fs::create_dir_all(&osc_directory).unwrap();
        std::os::unix::fs::symlink("../../shrinker/osc_cache-40", osc_directory.join("osc_cache")).unwrap();

        let arguments = ["audit", "--json", "--root", ".", "--profile", "profile.toml"];
        let output = run_command(create_command().args(arguments).current_dir(&root_directory));
        assert_eq!(
            output.code, 0,
            "exit status of audit on the {role} capture; output: {}{}",
            output.stdout, output.stderr
        );
        let report = output.parse_json();
        let findings = report["findings"].as_array().unwrap();
        let parameters = findings.iter().map(|finding| finding["parameter"].as_str().unwrap());
        assert_eq!(parameters.collect::<std::collections::BTreeSet<_>>(), expected_parameters.into());
    }
}

#[test]
fn audit_with_parameter_missing_on_target_or_everywhere_is_unreadable() {
    let mut node = MockNode::new_lustre_client();
    node.root_fs.files.retain(|path, _| !(path.contains("OST0002") && path.ends_with("/checksums")));
    let findings = audit_node(&mut node, "[client]\n'llite.*.no_such_name' = 1\n'osc.*.checksums' = 1");
    let results: Vec<_> = findings.iter().map(|finding| (finding.is_compliant, finding.read_error.is_some())).collect();
    assert_eq!(results, [(false, true), (true, false), (false, true)]);
}

#[test]
fn client_rule_on_node_with_mds_skips_lov_of_mdt() {
    let mut node = MockNode::new_lustre_client();
    node.root_fs.set_file("sys/fs/lustre/lov/lustre-MDT0000-mdtlov/stripesize", "65536\n");
    let findings = audit_node(&mut node, "[client]\n'lov.*.stripesize' = '4M'");
    assert!(findings.len() == 1 && findings[0].is_compliant, "expected one compliant finding, got {findings:?}");
}
