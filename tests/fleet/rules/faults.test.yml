# Tests for `promtool test rules`. There are four samples per minute. The query `fired_alerts` counts every alert that
# has fired so far, so each test that uses it also asserts that no other alert fired. Evaluation times avoid the
# boundaries of ranges, which Prometheus 2 and 3 treat differently. Without `external_url`, the links have no host.
rule_files: [../../../packaging/prometheus/ioregime.rules.yml]
evaluation_interval: 15s
group_eval_order: [ioregime-pages, ioregime-trends, ioregime-dashboards]
tests:
  # ---- Throughput per core. The node has 4 cores, so 6291456000 bytes per sample is 100 MiB/s per core.

  - name: throughput_drop_fires_within_five_minutes_and_until_throughput_recovers
    interval: 15s
    input_series:
      - &cores {series: 'ioregime_physical_cores{job="j", instance="a"}', values: 4x800}
      - {series: 'ioregime_storage_bytes_total{job="j", instance="a", op="read"}', values: 0+6291456000x40 252287385600+629145600x719 710934528000+6291456000x40}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="iops"}', values: 0x40 15+15x719 10800x40}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="disk", resource="sdb", regime="iops", scope="node"}', values: _x41 1x719 stale}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="nfs", resource="/home", regime="iops", scope="shared"}', values: _x715 1 stale}
    alert_rule_test:
      - eval_time: 14m30s
        alertname: IoregimeThroughputPerCoreDropped
        exp_alerts: &drop_alerts
          - exp_labels: {severity: critical, scope: node, job: j, instance: a}
            exp_annotations:
              summary: a gets 10MiB/s per core, down from 100MiB/s, while its jobs wait for storage.
              description: 'Next step: run `ioregime status` on the node to see the limiting resource.'
              dashboard_url: /d/ioregime-node?var-instance=a
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeThroughputPerCoreDropped
      - {eval_time: 3h, alertname: IoregimeThroughputPerCoreDropped, exp_alerts: *drop_alerts}
      - {eval_time: 3h12m, alertname: IoregimeThroughputPerCoreDropped}

  - name: loop_device_drop_with_one_minute_of_history_fires_despite_constant_disk_throughput
    interval: 15s
    input_series:
      - *cores
      - &constant_bytes {series: 'ioregime_storage_bytes_total{job="j", instance="a", op="read"}', values: 0+6291456000x160}
      - {series: 'ioregime_disk_bytes_total{job="j", instance="a", device="loop20", op="read"}', values: 0+629145600x4 2579496960+62914560x40}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="iops"}', values: 0x4 15+15x40}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="disk", resource="loop20", regime="iops", scope="node"}', values: _x5 1x40}
    promql_expr_test:
      - expr: &fired_alerts count by (alertname, severity) (last_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 5m45s
        exp_samples: [&drop_fired {labels: '{alertname="IoregimeThroughputPerCoreDropped", severity="critical"}', value: 1}]

  - name: loop_device_drop_with_second_busy_loop_device_fires_and_names_the_device
    interval: 15s
    input_series:
      - *cores
      - *constant_bytes
      - {series: 'ioregime_disk_bytes_total{job="j", instance="a", device="loop20", op="read"}', values: 0+629145600x20 12645826560+62914560x40}
      - {series: 'ioregime_disk_bytes_total{job="j", instance="a", device="loop21", op="read"}', values: 0+6291456000x60}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="iops"}', values: 0x20 15+15x40}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="disk", resource="loop20", regime="iops", scope="node"}', values: _x21 1x40}
    alert_rule_test:
      - eval_time: 10m
        alertname: IoregimeThroughputPerCoreDropped
        exp_alerts:
          - exp_labels: {severity: critical, scope: node, job: j, instance: a}
            exp_annotations:
              summary: a gets 1MiB/s per core on loop20, down from 10MiB/s, while its jobs wait for storage.
              description: 'Next step: run `ioregime status` on the node to see the limiting resource.'
              dashboard_url: /d/ioregime-node?var-instance=a
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeThroughputPerCoreDropped
    promql_expr_test:
      - expr: sum(instance:ioregime_bytes_per_core:rate1m) / 2^20
        eval_time: 10m
        exp_samples: [{labels: '{}', value: 101}]

  - name: job_exit_on_one_loop_device_fires_no_drop_for_another_saturated_loop_device
    interval: 15s
    input_series:
      - *cores
      - {series: 'ioregime_disk_bytes_total{job="j", instance="a", device="loop20", op="read"}', values: 0+62914560x50}
      - {series: 'ioregime_disk_bytes_total{job="j", instance="a", device="loop21", op="read"}', values: 0+6291456000x20 125829120000x30}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="iops"}', values: 0+15x50}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="disk", resource="loop20", regime="iops", scope="node"}', values: 1x50}
    promql_expr_test: [{expr: *fired_alerts, eval_time: 12m}]

  - name: shared_storage_drop_has_shared_scope_and_keeps_firing_across_daemon_restart
    interval: 15s
    input_series:
      - {series: 'ioregime_physical_cores{job="j", instance="a"}', values: 4x120 stale 4x40}
      - &dropping_bytes {series: 'ioregime_storage_bytes_total{job="j", instance="a", op="read"}', values: 0+6291456000x40 252287385600+629145600x120}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="iops"}', values: 0x40 15+15x79 5+15x40}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="nfs", resource="/home", regime="iops", scope="shared"}', values: _x41 1x79 stale 1x40}
    promql_expr_test:
      - expr: count by (scope) (count_over_time(ALERTS{alertname="IoregimeThroughputPerCoreDropped", alertstate="firing"}[19m50s]) == 80)
        eval_time: 38m
        exp_samples: [{labels: '{scope="shared"}', value: 1}]

  - name: job_exit_followed_by_latency_regime_fires_no_alert
    interval: 15s
    input_series:
      - *cores
      - *dropping_bytes
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="latency"}', values: 0x80 15+15x80}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="disk", resource="sdb", regime="latency", scope="node"}', values: _x81 1x80}
    promql_expr_test: &no_alerts [{expr: *fired_alerts, eval_time: 40m}]

  - name: saturated_link_or_slow_canary_without_waiting_jobs_fires_no_alert
    interval: 15s
    input_series:
      - *cores
      - *dropping_bytes
      - &floor {series: 'ioregime_floor_per_core_bytes_per_second{job="j", instance="a"}', values: 104857600x160}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="network"}', values: 0x40 15+15x47 720x80}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="link", resource="ib0", regime="network", scope="node"}', values: _x41 1x47 stale}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="canary", resource="c", regime="iops", scope="shared"}', values: _x41 1x47 stale}
    promql_expr_test: *no_alerts

  - name: idle_period_is_excluded_from_baseline_throughput
    interval: 15s
    input_series:
      - *cores
      - *dropping_bytes
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="idle"}', values: 0+15x43 645x120}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="iops"}', values: 0x43 15+15x39 600x80}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="disk", resource="sdb", regime="iops", scope="node"}', values: _x44 1x39 stale}
    promql_expr_test: *no_alerts

  - name: counter_reset_during_saturation_fires_no_alert
    interval: 15s
    input_series:
      - *cores
      - {series: 'ioregime_storage_bytes_total{job="j", instance="a", op="read"}', values: 9e14+6291456000x4 0+6291456000x160}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="bandwidth"}', values: 0+15x4 0+15x44 660x120}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="disk", resource="sdb", regime="bandwidth", scope="node"}', values: 1x4 stale 1x43 stale}
      - {series: 'up{job="ioregime", instance="a"}', values: 1x4 0 0 1x160}
    promql_expr_test: *no_alerts

  - name: contention_is_saturated_and_change_of_cause_keeps_one_rank_series
    interval: 15s
    input_series:
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="contention"}', values: 0+15x160}
      - {series: 'ioregime_regime_info{job="j", instance="a", regime="contention", cause="lock_contention"}', values: 1x160}
      - {series: 'ioregime_regime_info{job="j", instance="b", regime="iops", cause="own_load"}', values: 1x40 stale}
      - {series: 'ioregime_regime_info{job="j", instance="b", regime="iops", cause="external_load"}', values: _x41 1x119}
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 40m, exp_samples: [{labels: '{alertname="IoregimeSaturated", severity="warning"}', value: 1}]}
      - expr: max_over_time(instance:ioregime_regime:rank[20m])
        eval_time: 20m
        exp_samples: [{labels: '{job="j", instance="a"}', value: 4.5}, {labels: '{job="j", instance="b"}', value: 7}]

  - name: saturation_below_floor_warns_unless_floor_is_zero_or_met
    interval: 15s
    input_series:
      - *cores
      - *floor
      - {series: 'ioregime_storage_bytes_total{job="j", instance="a", op="read"}', values: 0+629145600x160}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="iops"}', values: 0+15x160}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="disk", resource="sdb", regime="iops", scope="node"}', values: 1x160}
      - {series: 'ioregime_physical_cores{job="j", instance="b"}', values: 4x160}
      - {series: 'ioregime_floor_per_core_bytes_per_second{job="j", instance="b"}', values: 0x80 1048576x80}
      - {series: 'ioregime_storage_bytes_total{job="j", instance="b", op="read"}', values: 0+629145600x160}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="b", regime="iops"}', values: 0+15x160}
      - {series: 'ioregime_resource_info{job="j", instance="b", kind="disk", resource="sdb", regime="iops", scope="node"}', values: 1x160}
    alert_rule_test:
      - eval_time: 10m
        alertname: IoregimeBelowFloorPerCore
        exp_alerts:
          - exp_labels: {severity: warning, job: j, instance: a}
            exp_annotations:
              summary: a is saturated at 10MiB/s per core, below its floor (throughput target) of 100MiB/s.
              description: 'Next step: run `ioregime status` on the node to see the limiting resource.'
              dashboard_url: /d/ioregime-node?var-instance=a
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeBelowFloorPerCore
      - {eval_time: 12m, alertname: IoregimeSaturated}
    promql_expr_test:
      - expr: *fired_alerts
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="IoregimeBelowFloorPerCore", severity="warning"}', value: 1}
          - {labels: '{alertname="IoregimeSaturated", severity="warning"}', value: 2}

  # ---- Shared storage.

  - name: stalled_ost_fires_one_alert_and_suppresses_drop_canary_and_server_disk_alerts
    interval: 15s
    input_series:
      - *cores
      - *dropping_bytes
      - &stalled_seconds {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="stalled"}', values: 0x40 15+15x120}
      - &ost1 {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0001", regime="stalled", scope="shared", fs="f", server="s1"}', values: _x41 1x120}
      - {series: 'ioregime_resource_info{job="j", instance="b", kind="ost", resource="f-OST0001", regime="stalled", scope="shared", fs="f", server="s1"}', values: _x42 1x120}
      - {series: 'ioregime_resource_cause{job="j", instance="a", kind="ost", resource="f-OST0001", cause="no_response"}', values: _x41 1x120}
      - &canary_on_f {series: 'ioregime_canary_storage_info{job="j", instance="a", canary="c", fs="f"}', values: 1x160}
      - &blocked_canary {series: 'ioregime_resource_info{job="j", instance="a", kind="canary", resource="c", regime="stalled", scope="shared"}', values: _x40 1x120}
      - {series: 'ioregime_canary_success{job="j", instance="a", canary="c"}', values: 1x39 0x120}
      - {series: 'ioregime_lustre_server_recovery_status{job="j", instance="oss", fs="f", target="OST0001", status="COMPLETE"}', values: 1x160}
      - {series: 'ioregime_resource_info{job="j", instance="oss", kind="disk", resource="sdb", regime="stalled", scope="shared"}', values: _x40 1x120}
    alert_rule_test:
      - eval_time: 12m30s
        alertname: IoregimeTargetStalled
        exp_alerts:
          - exp_labels: {severity: critical, scope: shared, kind: ost, fs: f, resource: f-OST0001, server: s1}
            exp_annotations:
              summary: f-OST0001 on server s1 has not responded to 2 node(s) for 2m 15s.
              description: 'The clients report the regime stalled with the cause no_response. Next step: check whether the server is up, and check the disks of the target.'
              dashboard_url: /d/ioregime-file-system?var-fs=f
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeTargetStalled
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 40m, exp_samples: [&target_stall_fired {labels: '{alertname="IoregimeTargetStalled", severity="critical"}', value: 1}]}

  - name: stalled_ost_does_not_suppress_local_disk_other_file_system_or_unrelated_canary
    interval: 15s
    input_series:
      - *ost1
      - *blocked_canary
      - {series: 'ioregime_canary_storage_info{job="j", instance="a", canary="c", fs="h"}', values: 1x160}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="disk", resource="sda", regime="stalled", scope="node"}', values: _x60 1x100}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="g-OST0001", regime="stalled", scope="shared", fs="g", server="s2"}', values: _x60 1x100}
    promql_expr_test:
      - expr: *fired_alerts
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="IoregimeTargetStalled", severity="critical"}', value: 2}
          - {labels: '{alertname="IoregimeNodeStalled", severity="critical"}', value: 1}
          - {labels: '{alertname="IoregimeCanaryStalled", severity="critical"}', value: 1}

  - name: loop_device_on_stalled_ost_fires_no_additional_alert
    interval: 15s
    input_series:
      - *ost1
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="disk", resource="loop0", regime="stalled", scope="node"}', values: _x41 1x120}
      - {series: 'ioregime_regime_info{job="j", instance="a", kind="ost", resource="f-OST0001", regime="stalled"}', values: _x41 1x120}
    promql_expr_test: [{expr: *fired_alerts, eval_time: 40m, exp_samples: [*target_stall_fired]}]

  - name: failed_server_with_staggered_ost_stalls_and_failover_attempts_fires_one_alert
    interval: 15s
    input_series:
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0001", regime="stalled", scope="shared", fs="f", server="s1"}', values: _x4 1 1 stale _ 1 1 stale _ 1x28 stale}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0001", regime="stalled", scope="shared", fs="f", server="s2"}', values: _x6 1 1 stale _ 1 1 stale}
      - {series: 'ioregime_resource_info{job="j", instance="b", kind="ost", resource="g-OST0002", regime="stalled", scope="shared", fs="g", server="s1"}', values: _x7 1x36 stale}
      - {series: 'ioregime_lustre_import_lost{job="j", instance="b", kind="ost", resource="g-OST0003", fs="g", server="s1"}', values: _x7 1x36 stale}
      - {series: 'ioregime_lustre_server_recovery_status{job="ioregime", instance="oss", fs="f", target="OST0001", status="COMPLETE"}', values: 1x3 stale}
      - {series: 'up{job="ioregime", instance="oss"}', values: 1x3 0x36 1x120}
    alert_rule_test:
      - eval_time: 3m15s
        alertname: IoregimeServerStalled
        exp_alerts:
          - exp_labels: {severity: critical, scope: shared, server: s1}
            exp_annotations:
              summary: Server s1 has not responded for 2m 15s on 2 of its targets.
              description: 'Stalled targets: f-OST0001 g-OST0002. Most clients have lost their connection. Prometheus cannot reach the server oss. Next step: check the server, and fail over its targets if it is down.'
              dashboard_url: /d/ioregime-fleet
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeServerStalled
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 40m, exp_samples: [&server_stall_fired {labels: '{alertname="IoregimeServerStalled", severity="critical"}', value: 1}]}

  - name: server_lost_by_majority_of_clients_fires_without_waiting_jobs
    interval: 15s
    input_series:
      - &mount_a {series: 'ioregime_lustre_client_mounts{job="j", instance="a", fs="f"}', values: 1x160}
      - &lost_import {series: 'ioregime_lustre_import_lost{job="j", instance="a", kind="ost", resource="f-OST0001", fs="f", server="s1"}', values: 1x160}
      - {series: 'ioregime_lustre_import_lost{job="j", instance="a", kind="ost", resource="f-OST0002", fs="f", server="s1"}', values: 1x160}
    promql_expr_test: [{expr: *fired_alerts, eval_time: 40m, exp_samples: [*server_stall_fired]}]

  - name: import_lost_by_one_client_only_warns
    interval: 15s
    input_series:
      - *mount_a
      - &mount_b {series: 'ioregime_lustre_client_mounts{job="j", instance="b", fs="f"}', values: 1x160}
      - *lost_import
    alert_rule_test:
      - eval_time: 7m
        alertname: IoregimeImportLost
        exp_alerts:
          - exp_labels: {severity: warning, fs: f}
            exp_annotations:
              summary: 1 client(s) of f have lost the connection to a target.
              description: 'A job that accesses the target will block. a: f-OST0001. Next step: test the path to the server with `lctl ping`, and read dmesg on a client.'
              dashboard_url: /d/ioregime-file-system?var-fs=f
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeImportLost
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 40m, exp_samples: [{labels: '{alertname="IoregimeImportLost", severity="warning"}', value: 1}]}

  # Because of detection and scrape delays, a failover of 95 s is visible in up to eight evaluations.
  - name: failover_of_95_seconds_fires_no_alert
    interval: 15s
    input_series:
      - *cores
      - *mount_a
      - *canary_on_f
      - {series: 'ioregime_storage_bytes_total{job="j", instance="a", op="read"}', values: 0+6291456000x40 251658240000x6 251658240000+6291456000x120}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="stalled"}', values: 0x40 15+15x6 105x120}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0001", regime="stalled", scope="shared", fs="f", server="s1"}', values: &failover _x41 1x7 stale}
      - &ost2_fails_over {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0002", regime="stalled", scope="shared", fs="f", server="s1"}', values: *failover}
      - {series: 'ioregime_lustre_import_lost{job="j", instance="a", kind="ost", resource="f-OST0003", fs="f", server="s1"}', values: *failover}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="canary", resource="c", regime="stalled", scope="shared"}', values: *failover}
      - {series: 'ioregime_resource_info{job="j", instance="oss", kind="service", resource="f-OST0009", regime="stalled", scope="shared"}', values: *failover}
      - {series: 'ioregime_canary_success{job="j", instance="a", canary="c"}', values: 1x40 0x7 1x120}
    promql_expr_test: *no_alerts

  - name: failover_on_server_with_firing_target_alert_fires_no_additional_alert
    interval: 15s
    input_series:
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0001", regime="stalled", scope="shared", fs="f", server="s1"}', values: 1x160}
      - *ost2_fails_over
    promql_expr_test: [{expr: *fired_alerts, eval_time: 40m, exp_samples: [*target_stall_fired]}]

  - name: cut_off_client_fires_one_alert_and_does_not_suppress_stalls_of_other_clients
    interval: 15s
    input_series:
      - *cores
      - *dropping_bytes
      - *stalled_seconds
      - *mount_a
      - *mount_b
      - *blocked_canary
      - *ost1
      - &ost2 {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0002", regime="stalled", scope="shared", fs="f", server="s2"}', values: _x41 1x120}
      - &ost3 {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0003", regime="stalled", scope="shared", fs="f", server="s3"}', values: _x43 1x120}
      - &ost3_for_b {series: 'ioregime_resource_info{job="j", instance="b", kind="ost", resource="f-OST0003", regime="stalled", scope="shared", fs="f", server="s3"}', values: _x100 1x60}
    alert_rule_test:
      - eval_time: 13m
        alertname: IoregimeFileSystemStalled
        exp_alerts:
          - exp_labels: {severity: critical, scope: shared, fs: f}
            exp_annotations:
              summary: 1 of 2 clients of f get no response from three or more of its servers.
              description: 'The regime is stalled with the cause no_response. Affected clients include: a. Next step: check the network between the clients and the servers.'
              dashboard_url: /d/ioregime-file-system?var-fs=f
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeFileSystemStalled
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 25m, exp_samples: [&file_system_stall_fired {labels: '{alertname="IoregimeFileSystemStalled", severity="critical"}', value: 1}]}
      - {expr: *fired_alerts, eval_time: 40m, exp_samples: [*file_system_stall_fired, *target_stall_fired]}

  - name: majority_of_clients_cut_off_suppresses_target_alerts_of_remaining_clients
    interval: 15s
    input_series: [*mount_a, *ost1, *ost2, *ost3, *ost3_for_b]
    promql_expr_test: [{expr: *fired_alerts, eval_time: 40m, exp_samples: [*file_system_stall_fired]}]

  - name: stalled_nfs_mount_with_special_characters_fires_one_alert_and_suppresses_its_canary
    interval: 15s
    input_series:
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="nfs", resource="/a\"} or up{\\ {{ . }}\n<b>", regime="stalled", scope="shared", server="filer"}', values: _x41 1x120}
      - {series: 'ioregime_canary_storage_info{job="j", instance="a", canary="c", server="filer"}', values: 1x160}
      - *blocked_canary
    alert_rule_test:
      - eval_time: 13m
        alertname: IoregimeTargetStalled
        exp_alerts:
          - exp_labels: {severity: critical, scope: shared, kind: nfs, resource: "/a\"} or up{\\ {{ . }}\n<b>", server: filer}
            exp_annotations:
              summary: "/a\"} or up{\\ {{ . }}\n<b> on server filer has not responded to 1 node(s) for 2m 45s."
              description: 'Most clients have lost their connection. Next step: check whether the server is up, and check the disks of the target.'
              dashboard_url: /d/ioregime-fleet
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeTargetStalled
    promql_expr_test: [{expr: *fired_alerts, eval_time: 40m, exp_samples: [*target_stall_fired]}]

  - name: two_nfs_servers_with_same_mount_point_fire_separate_alerts
    interval: 15s
    input_series:
      - &nfs1 {series: 'ioregime_resource_info{job="j", instance="b", kind="nfs", resource="/home", regime="stalled", scope="shared", server="nfs1"}', values: 1x160}
      - {series: 'ioregime_resource_info{job="j", instance="c", kind="nfs", resource="/home", regime="stalled", scope="shared", server="nfs2"}', values: _x8 1x40}
      - {series: 'ioregime_resource_info{job="j", instance="d", kind="nfs", resource="/home", regime="stalled", scope="shared", server="nfs2"}', values: _x8 1x40}
    alert_rule_test:
      - eval_time: 5m
        alertname: IoregimeTargetStalled
        exp_alerts:
          - exp_labels: {severity: critical, scope: shared, kind: nfs, resource: /home, server: nfs1}
            exp_annotations:
              summary: /home on server nfs1 has not responded to 1 node(s) for 5m 0s.
              description: 'Most clients have lost their connection. Next step: check whether the server is up, and check the disks of the target.'
              dashboard_url: /d/ioregime-fleet
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeTargetStalled
          - exp_labels: {severity: critical, scope: shared, kind: nfs, resource: /home, server: nfs2}
            exp_annotations:
              summary: /home on server nfs2 has not responded to 2 node(s) for 3m 0s.
              description: 'Most clients have lost their connection. Next step: check whether the server is up, and check the disks of the target.'
              dashboard_url: /d/ioregime-fleet
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeTargetStalled

  - name: stalled_nfs_server_does_not_suppress_drop_on_other_server_with_same_mount_point
    interval: 15s
    input_series:
      - *nfs1
      - *cores
      - *dropping_bytes
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="iops"}', values: 0x40 15+15x120}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="nfs", resource="/home", regime="iops", scope="shared", server="nfs2"}', values: _x41 1x120}
    promql_expr_test: [{expr: *fired_alerts, eval_time: 20m, exp_samples: [*target_stall_fired, *drop_fired]}]

  - name: stalled_nfs_server_suppresses_drop_of_its_clients
    interval: 15s
    input_series:
      - *cores
      - *dropping_bytes
      - *stalled_seconds
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="nfs", resource="/home", regime="stalled", scope="shared", server="nfs1"}', values: _x41 1x120}
    promql_expr_test: [{expr: *fired_alerts, eval_time: 20m, exp_samples: [*target_stall_fired]}]

  - name: slow_ost_fires_one_alert_and_suppresses_client_alerts
    interval: 15s
    input_series:
      - *cores
      - *dropping_bytes
      - *floor
      - &saturated_seconds {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="iops"}', values: 0x40 15+15x120}
      - &slow_a {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0001", regime="iops", scope="shared", fs="f", server="s1"}', values: _x41 1x120}
      - &slow_b {series: 'ioregime_resource_info{job="j", instance="b", kind="ost", resource="f-OST0001", regime="iops", scope="shared", fs="f", server="s1"}', values: _x41 1x120}
      - &latency_a {series: 'ioregime_resource_latency_seconds{job="j", instance="a", kind="ost", resource="f-OST0001"}', values: _x41 0.5x120}
      - &latency_b {series: 'ioregime_resource_latency_seconds{job="j", instance="b", kind="ost", resource="f-OST0001"}', values: _x41 0.5x120}
      - {series: 'ioregime_resource_cause{job="j", instance="a", kind="ost", resource="f-OST0001", cause="external_load"}', values: _x41 1x120}
      - &median_latency {series: 'ioregime_lustre_median_latency_seconds{job="j", instance="a", fs="f", kind="ost"}', values: 0.02x160}
    alert_rule_test:
      - eval_time: 13m
        alertname: IoregimeTargetSlow
        exp_alerts:
          - exp_labels: {severity: critical, scope: shared, kind: ost, fs: f, resource: f-OST0001, server: s1}
            exp_annotations:
              summary: f-OST0001 on server s1 has a latency of 500ms for 2 node(s); the median target has 20ms.
              description: 'The clients report the regime iops with the cause external_load. Next step: look on the server for a slow disk or a job that overloads the target.'
              dashboard_url: /d/ioregime-file-system?var-fs=f
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeTargetSlow
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 40m, exp_samples: [{labels: '{alertname="IoregimeTargetSlow", severity="critical"}', value: 1}]}

  - name: ost_slow_for_one_node_only_warns
    interval: 15s
    input_series: [*slow_a, *latency_a, *median_latency]
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 40m, exp_samples: [{labels: '{alertname="IoregimeTargetSlow", severity="warning"}', value: 1}]}

  - name: slow_osts_on_three_servers_fire_no_alert
    interval: 15s
    input_series:
      - *slow_a
      - *slow_b
      - *latency_a
      - *latency_b
      - *median_latency
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0002", regime="iops", scope="shared", fs="f", server="s2"}', values: _x41 1x120}
      - {series: 'ioregime_resource_latency_seconds{job="j", instance="a", kind="ost", resource="f-OST0002"}', values: _x41 0.5x120}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0003", regime="iops", scope="shared", fs="f", server="s3"}', values: _x41 1x120}
      - {series: 'ioregime_resource_latency_seconds{job="j", instance="a", kind="ost", resource="f-OST0003"}', values: _x41 0.5x120}
    promql_expr_test: *no_alerts

  - name: ost_near_median_latency_fires_only_the_drop_alert
    interval: 15s
    input_series:
      [*cores, *dropping_bytes, *saturated_seconds, *slow_a, *slow_b, *latency_a, *latency_b,
       {series: 'ioregime_lustre_median_latency_seconds{job="j", instance="a", fs="f", kind="ost"}', values: 0.4x160}]
    promql_expr_test: [{expr: *fired_alerts, eval_time: 20m, exp_samples: [*drop_fired]}]

  # ---- Stalls of a node or a canary.

  - name: stalled_disk_fires_within_three_minutes_and_summary_excludes_shared_canary
    interval: 15s
    input_series:
      - {series: 'ioregime_resource_info{job="j", instance="a", rack="r1", kind="canary", resource="c", regime="stalled", scope="shared"}', values: _x2 1x40}
      - {series: 'ioregime_resource_info{job="j", instance="a", rack="r1", kind="disk", resource="sda", regime="stalled", scope="node"}', values: _x2 1x40}
    alert_rule_test:
      - eval_time: 2m45s
        alertname: IoregimeNodeStalled
        exp_alerts:
          - exp_labels: {severity: critical, scope: node, job: j, instance: a, rack: r1}
            exp_annotations:
              summary: 'a has been stalled for over 2m on 1 resource(s) of its own: sda.'
              description: 'Next step: run `ioregime status` on the node to see the limiting resource.'
              dashboard_url: /d/ioregime-node?var-instance=a
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeNodeStalled

  - name: canary_blocked_on_several_nodes_fires_one_alert
    interval: 15s
    input_series:
      - *blocked_canary
      - {series: 'ioregime_resource_info{job="j", instance="b", kind="canary", resource="c", regime="stalled", scope="shared"}', values: _x42 1x120}
    alert_rule_test:
      - eval_time: 12m30s
        alertname: IoregimeCanaryStalled
        exp_alerts:
          - exp_labels: {severity: critical, scope: shared, canary: c}
            exp_annotations:
              summary: Canary c has been blocked for over 2m, currently on 2 node(s).
              description: 'The regime is stalled with the cause no_response, and no stalled target explains it. Affected nodes include: a b. Next step: check the storage that the canary probes.'
              dashboard_url: /d/ioregime-fleet
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeCanaryStalled

  # ---- Canary streams, which run every 20 samples.

  - name: stream_drop_keeps_firing_across_daemon_restart_until_throughput_recovers
    interval: 15s
    input_series:
      - {series: 'ioregime_canary_stream_bytes_per_second{job="j", instance="a", canary="c", op="read"}', values: 4e8x19 1e8x79 stale _x7 1e8x631 4e8x40}
      - {series: 'ioregime_canary_stream_timestamp_seconds{job="j", instance="a", canary="c"}', values: 0x19 300x19 600x19 900x19 1200x19 stale _x7 1620x631 11100x40}
    alert_rule_test:
      - eval_time: 14m
        alertname: IoregimeCanaryStreamDropped
        exp_alerts: &stream_alerts
          - &shared_stream
            exp_labels: {severity: critical, scope: shared, canary: c}
            exp_annotations:
              summary: The stream of canary c has dropped to 25% of its baseline throughput on 1 node(s).
              description: 'A new job would have the same low throughput. Slowest nodes: a. Next step: check the links if few nodes are slow, and otherwise the load on the servers.'
              dashboard_url: /d/ioregime-fleet
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeCanaryStreamDropped
      - {eval_time: 26m, alertname: IoregimeCanaryStreamDropped, exp_alerts: *stream_alerts}
      - {eval_time: 3h, alertname: IoregimeCanaryStreamDropped, exp_alerts: *stream_alerts}
      - {eval_time: 3h7m, alertname: IoregimeCanaryStreamDropped}

  - name: stream_drop_with_short_stream_interval_fires_within_five_minutes
    interval: 15s
    input_series:
      - {series: 'ioregime_canary_stream_bytes_per_second{job="j", instance="a", canary="c", op="read"}', values: 4e8x9 1e8x40}
      - {series: 'ioregime_canary_stream_timestamp_seconds{job="j", instance="a", canary="c"}', values: 0+15x50}
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 7m, exp_samples: [{labels: '{alertname="IoregimeCanaryStreamDropped", severity="critical"}', value: 1}]}

  - name: single_slow_stream_fires_no_alert
    interval: 15s
    input_series:
      - {series: 'ioregime_canary_stream_timestamp_seconds{job="j", instance="a", canary="c"}', values: 0x19 300x19 600x19 900x100}
      - {series: 'ioregime_canary_stream_bytes_per_second{job="j", instance="a", canary="c", op="read"}', values: 4e8x39 1e7x19 4e8x100}
    promql_expr_test: *no_alerts

  - name: stream_drop_with_long_stream_interval_fires_only_at_second_slow_stream
    interval: 15s
    input_series:
      - {series: 'ioregime_canary_stream_timestamp_seconds{job="j", instance="a", canary="c"}', values: 0x39 600x99 2100x20}
      - {series: 'ioregime_canary_stream_bytes_per_second{job="j", instance="a", canary="c", op="read"}', values: 4e8x39 1e8x120}
    promql_expr_test: [{expr: *fired_alerts, eval_time: 34m}]
    alert_rule_test: [{eval_time: 36m, alertname: IoregimeCanaryStreamDropped, exp_alerts: *stream_alerts}]

  - name: normal_stream_between_two_slow_streams_fires_no_alert
    interval: 15s
    input_series:
      - {series: 'ioregime_canary_stream_timestamp_seconds{job="j", instance="a", canary="c"}', values: 0x39 600x19 900x19 1200x80}
      - {series: 'ioregime_canary_stream_bytes_per_second{job="j", instance="a", canary="c", op="read"}', values: 4e8x39 1e8x19 4e8x19 1e8x80}
    promql_expr_test: *no_alerts

  - name: stream_drop_has_node_scope_on_local_storage_and_shared_scope_otherwise
    interval: 15s
    input_series:
      - {series: 'ioregime_canary_local{job="j", instance="a", canary="c"}', values: 0x60}
      - {series: 'ioregime_canary_stream_timestamp_seconds{job="j", instance="a", canary="c"}', values: &stream_timestamps 0x19 300x19 600x19 900x19 1200x19}
      - {series: 'ioregime_canary_stream_bytes_per_second{job="j", instance="a", canary="c", op="read"}', values: 4e8x19 1e8x40}
      - {series: 'ioregime_canary_local{job="j", instance="b", rack="r1", canary="c"}', values: 1x60}
      - {series: 'ioregime_canary_stream_timestamp_seconds{job="j", instance="b", rack="r1", canary="c"}', values: *stream_timestamps}
      - {series: 'ioregime_canary_stream_bytes_per_second{job="j", instance="b", rack="r1", canary="c", op="read"}', values: 4e8x19 4e7x40}
      - {series: 'ioregime_canary_stream_bytes_per_second{job="j", instance="b", rack="r1", canary="c", op="write"}', values: 4e8x19 8e7x40}
    alert_rule_test:
      - eval_time: 14m
        alertname: IoregimeCanaryStreamDropped
        exp_alerts:
          - *shared_stream
          - exp_labels: {severity: critical, scope: node, canary: c, job: j, instance: b, rack: r1}
            exp_annotations:
              summary: The stream of canary c has dropped to 10% of its baseline throughput on the local storage of b.
              description: 'A new job on the node would have the same low throughput. Next step: check dmesg and smartctl for a failing disk.'
              dashboard_url: /d/ioregime-node?var-instance=b
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeCanaryStreamDropped

  - name: stream_drop_caused_by_slow_ost_fires_no_additional_alert
    interval: 15s
    input_series:
      [*slow_a, *slow_b, *latency_a, *latency_b, *median_latency, *canary_on_f,
       {series: 'ioregime_canary_stream_timestamp_seconds{job="j", instance="a", canary="c"}', values: *stream_timestamps},
       {series: 'ioregime_canary_stream_bytes_per_second{job="j", instance="a", canary="c", op="read"}', values: 4e8x40 1e7x120}]
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 40m, exp_samples: [{labels: '{alertname="IoregimeTargetSlow", severity="critical"}', value: 1}]}

  # ---- Warnings about the canaries and the daemon.

  - name: persistent_canary_and_daemon_faults_each_warn
    interval: 15s
    input_series:
      - {series: 'ioregime_canary_success{job="j", instance="a", canary="c"}', values: 0x160}
      - {series: 'ioregime_canary_failure{job="j", instance="a", canary="c", reason="quota"}', values: 1x160}
      - {series: 'ioregime_canary_osts{job="j", instance="a", canary="d", state="failed"}', values: 0x80 1x80}
      - {series: 'ioregime_resource_regime{job="j", instance="a", kind="canary", resource="e", regime="metadata"}', values: 1x160}
      - {series: 'ioregime_audit_mismatches{job="j", instance="a", parameter="osc.*.checksums"}', values: 16x160}
      - {series: 'ioregime_source_up{job="j", instance="a", source="lustre_targets"}', values: 0x160}
      - {series: 'ioregime_regime{job="j", instance="a", regime="unknown"}', values: 1x160}
      - {series: 'ioregime_regime{job="j", instance="b", regime="unknown"}', values: 1x160}
      - {series: 'ioregime_config_last_reload_successful{job="j", instance="a"}', values: 0x160}
      - {series: 'ioregime_build_info{job="j", instance="c"}', values: 1 stale}
      - {series: 'up{job="j", instance="c"}', values: 1 0x160}
      - {series: 'up{job="unrelated", instance="c"}', values: 0x160}
    alert_rule_test:
      - eval_time: 7m
        alertname: IoregimeCanaryFailing
        exp_alerts:
          - exp_labels: {severity: warning, canary: c}
            exp_annotations:
              summary: Canary c fails on 1 node(s).
              description: 'Run `ioregime check` on a node to see the fix. a: quota.'
              dashboard_url: /d/ioregime-fleet
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeCanaryFailing
      - eval_time: 17m
        alertname: IoregimeTuningDrift
        exp_alerts:
          - exp_labels: {severity: warning, parameter: osc.*.checksums}
            exp_annotations:
              summary: osc.*.checksums differs from the profile on 1 node(s).
              description: 'Run `ioregime audit` on a node to see the command that sets the parameter. Affected nodes include: a.'
              dashboard_url: /d/ioregime-fleet
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeTuningDrift
    promql_expr_test:
      - expr: *fired_alerts
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="IoregimeCanaryFailing", severity="warning"}', value: 2}
          - {labels: '{alertname="IoregimeCanarySlow", severity="warning"}', value: 1}
          - {labels: '{alertname="IoregimeTuningDrift", severity="warning"}', value: 1}
          - {labels: '{alertname="IoregimeBlind", severity="warning"}', value: 2}
          - {labels: '{alertname="IoregimeReloadFailed", severity="warning"}', value: 1}
          - {labels: '{alertname="IoregimeAbsent", severity="warning"}', value: 1}

  - name: canary_ost_failure_description_names_ost_node_and_command
    interval: 15s
    input_series:
      - {series: 'ioregime_canary_osts{job="j", instance="a", canary="c", state="failed"}', values: 1x60}
      - {series: 'ioregime_canary_ost_success{job="j", instance="a", canary="c", fs="f", target="OST0001"}', values: 1x60}
      - {series: 'ioregime_canary_ost_success{job="j", instance="a", canary="c", fs="f", target="OST0002"}', values: 0x60}
      - {series: 'ioregime_canary_osts{job="j", instance="b", canary="c", state="failed"}', values: 0x60}
      - {series: 'ioregime_canary_success{job="j", instance="b", canary="c"}', values: 1x31 0x28}
      - {series: 'ioregime_canary_failure{job="j", instance="b", canary="c", reason="quota"}', values: _x32 1x28}
    alert_rule_test:
      - eval_time: 7m
        alertname: IoregimeCanaryFailing
        exp_alerts:
          - exp_labels: {severity: warning, canary: c}
            exp_annotations:
              summary: Canary c fails on 1 node(s).
              description: 'Run `ioregime status` on a node to see why an OST fails. a: 1 OST(s) failed; unreadable: f-OST0002.'
              dashboard_url: /d/ioregime-fleet
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeCanaryFailing
      - eval_time: 12m
        alertname: IoregimeCanaryFailing
        exp_alerts:
          - exp_labels: {severity: warning, canary: c}
            exp_annotations:
              summary: Canary c fails on 2 node(s).
              description: 'Run `ioregime check` on a node to see the fix. b: quota. Run `ioregime status` on a node to see why an OST fails. a: 1 OST(s) failed; unreadable: f-OST0002.'
              dashboard_url: /d/ioregime-fleet
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeCanaryFailing

  - name: unknown_regime_without_failed_source_has_distinct_summary
    interval: 15s
    input_series:
      - {series: 'ioregime_source_up{job="j", instance="a", source="nfs"}', values: 0x40}
      - {series: 'ioregime_regime{job="j", instance="a", regime="unknown"}', values: 1x40}
      - {series: 'ioregime_source_up{job="j", instance="b", source="nfs"}', values: 1x40}
      - {series: 'ioregime_regime{job="j", instance="b", regime="unknown"}', values: 1x40}
    alert_rule_test:
      - eval_time: 7m
        alertname: IoregimeBlind
        exp_alerts:
          - exp_labels: {severity: warning, job: j, instance: a}
            exp_annotations:
              summary: a cannot read 1 source(s), so saturation or a stall on the node may not fire an alert.
              description: 'Unreadable sources: nfs. Next step: run `ioregime check` on the node to see the fix.'
              dashboard_url: /d/ioregime-node?var-instance=a
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeBlind
          - exp_labels: {severity: warning, job: j, instance: b}
            exp_annotations:
              summary: b has no verdict, though no source has failed, so saturation or a stall on the node may not fire an alert.
              description: 'The regime is unknown. Next step: run `ioregime status` on the node to see what it cannot measure.'
              dashboard_url: /d/ioregime-node?var-instance=b
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeBlind

  - name: canary_and_daemon_faults_of_two_minutes_fire_no_alert
    interval: 15s
    input_series:
      - {series: 'ioregime_canary_success{job="j", instance="a", canary="c"}', values: &transient_zero 1x20 0x7 1x140}
      - {series: 'ioregime_source_up{job="j", instance="a", source="lustre_targets"}', values: *transient_zero}
      - {series: 'ioregime_config_last_reload_successful{job="j", instance="a"}', values: *transient_zero}
      - {series: 'up{job="ioregime", instance="a"}', values: *transient_zero}
      - {series: 'ioregime_audit_mismatches{job="j", instance="a", parameter="p"}', values: &transient_one 0x20 1x7 0x140}
      - {series: 'ioregime_regime{job="j", instance="a", regime="unknown"}', values: *transient_one}
      - {series: 'ioregime_resource_regime{job="j", instance="a", kind="canary", resource="e", regime="iops"}', values: _x21 1x7 stale}
      - {series: 'ioregime_build_info{job="j", instance="a"}', values: 1x160}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="idle"}', values: 0+15x160}
    promql_expr_test: *no_alerts

  - name: scrape_interval_of_two_minutes_warns
    interval: 2m
    input_series:
      - {series: 'ioregime_build_info{job="j", instance="a"}', values: 1x20}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="idle"}', values: 0+120x20}
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 20m, exp_samples: [{labels: '{alertname="IoregimeScrapedTooSeldom", severity="warning"}', value: 1}]}
