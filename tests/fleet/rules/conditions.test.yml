# Tests of the alerts about conditions, with the conventions of faults.test.yml.
rule_files: [../../../packaging/prometheus/ioregime.rules.yml]
evaluation_interval: 15s
group_eval_order: [ioregime-pages, ioregime-trends, ioregime-dashboards]
tests:
  - name: suspended_pool_pages_once_for_its_disks_and_targets
    interval: 15s
    input_series:
      - &served {series: 'ioregime_lustre_server_recovery_status{job="j", instance="oss", fs="f", target="OST0001", status="COMPLETE"}', values: 1x60}
      - {series: 'ioregime_condition{job="j", instance="oss", condition="pool_suspended", resource="tank"}', values: _x4 1x56}
      - {series: 'ioregime_condition{job="j", instance="oss", condition="health_check_failed", resource="lustre"}', values: _x4 1x56}
      - {series: 'ioregime_resource_info{job="j", instance="oss", kind="disk", resource="sdb", regime="stalled", scope="shared"}', values: _x4 1x56}
      - &stalled_ost {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0001", regime="stalled", scope="shared", fs="f", server="s1"}', values: _x4 1x56}
    alert_rule_test:
      - eval_time: 3m15s
        alertname: IoregimePoolSuspended
        exp_alerts:
          - exp_labels: {severity: critical, scope: node, job: j, instance: oss, condition: pool_suspended, resource: tank}
            exp_annotations:
              summary: The ZFS pool tank on oss is suspended, and blocks all I/O.
              description: >-
                The regime is stalled with the cause pool_suspended. The node serves: f-OST0001. Next step: restore the devices that
                `zpool status` lists as failed, and then run `zpool clear`. If the pool has multihost=on, first make sure that no
                other server has imported it.
              dashboard_url: /d/ioregime-node?var-instance=oss
              runbook_url: /d/ioregime-runbook?var-alert=IoregimePoolSuspended
    promql_expr_test:
      - expr: &fired_alerts count by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 12m
        exp_samples: [{labels: '{alertname="IoregimePoolSuspended"}', value: 1}]

  - name: pool_suspended_after_stall_page_keeps_that_page
    interval: 15s
    input_series:
      [*served, *stalled_ost, {series: 'ioregime_condition{job="j", instance="oss", condition="pool_suspended", resource="tank"}', values: _x20 1x40}]
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 12m, exp_samples: &stall_page [{labels: '{alertname="IoregimeTargetStalled"}', value: 1}]}
      - {expr: 'count by (alertname) (ALERTS)', eval_time: 12m, exp_samples: *stall_page}

  - name: failed_health_check_pages_once
    interval: 15s
    input_series:
      [*served, *stalled_ost, {series: 'ioregime_condition{job="j", instance="oss", condition="health_check_failed", resource="lustre"}', values: _x4 1x56}]
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 12m, exp_samples: [{labels: '{alertname="IoregimeHealthCheckFailed"}', value: 1}]}

  - name: unmounted_target_pages_without_any_stall
    interval: 15s
    input_series:
      - &unmounted {series: 'ioregime_lustre_server_recovery_status{job="j", instance="oss", fs="f", target="OST0001", status="COMPLETE"}', values: 1x3 stale}
      - &missing {series: 'ioregime_condition{job="j", instance="oss", condition="target_missing", resource="f-OST0001"}', values: _x4 1x56}
    alert_rule_test:
      - eval_time: 8m
        alertname: IoregimeTargetMissing
        exp_alerts:
          - exp_labels: {severity: critical, scope: shared, fs: f, condition: target_missing, resource: f-OST0001}
            exp_annotations:
              summary: No server has served f-OST0001 for over 5m.
              description: >-
                A job that accesses the target will block. In the last hour it was on: oss.
                Next step: mount the target on its server or on the failover partner.
              dashboard_url: /d/ioregime-file-system?var-fs=f
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeTargetMissing

  - name: unmounted_target_with_stall_pages_only_the_stall
    interval: 15s
    input_series: [*unmounted, *missing, *stalled_ost]
    promql_expr_test: [{expr: *fired_alerts, eval_time: 12m, exp_samples: *stall_page}]

  - name: failover_of_95_seconds_with_conditions_fires_no_alert
    interval: 15s
    input_series:
      - *unmounted
      - *missing
      - {series: 'ioregime_condition{job="j", instance="oss", condition="health_check_failed", resource="lustre"}', values: _x4 1x6 stale}
      - {series: 'ioregime_lustre_server_recovery_status{job="j", instance="partner", fs="f", target="OST0001", status="COMPLETE"}', values: _x11 1x49}
    promql_expr_test: [{expr: *fired_alerts, eval_time: 12m}]

  - name: full_target_pages_once_and_suppresses_its_warnings
    interval: 1m
    input_series:
      - {series: 'ioregime_lustre_server_recovery_status{job="j", instance="oss", fs="f", target="OST0001", status="COMPLETE"}', values: 1x40}
      - {series: 'ioregime_condition{job="j", instance="oss", condition="target_full", resource="f-OST0001"}', values: 1x40}
      - {series: 'ioregime_condition{job="j", instance="a", condition="target_full", resource="f-OST0001"}', values: 1x40}
      - &size {series: 'ioregime_lustre_server_size_bytes{job="j", instance="oss", fs="f", target="OST0001"}', values: 10000x40}
      - {series: 'ioregime_lustre_server_available_bytes{job="j", instance="oss", fs="f", target="OST0001"}', values: 0x40}
      - {series: 'ioregime_lustre_job_bytes_total{job="j", instance="oss", fs="f", jobid="99", op="write"}', values: 0+100x40}
    alert_rule_test:
      - eval_time: 4m
        alertname: IoregimeTargetFull
        exp_alerts:
          - exp_labels: {severity: critical, scope: shared, fs: f, condition: target_full, resource: f-OST0001}
            exp_annotations:
              summary: f-OST0001 has no free space.
              description: >-
                Jobs that write to the target can fail with ENOSPC. Used bytes: 100%. Top writer of the last hour: job 99.
                Next step: delete files, or move them to other targets with `lfs migrate`.
              dashboard_url: /d/ioregime-file-system?var-fs=f
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeTargetFull
    promql_expr_test:
      - {expr: *fired_alerts, eval_time: 35m, exp_samples: [{labels: '{alertname="IoregimeTargetFull"}', value: 1}]}

  # The bytes of OST0001 last 5 more hours, its inodes 50 hours, and OST0002 is too empty for a forecast.
  - name: forecast_warns_only_about_target_that_fills_within_a_day
    interval: 15s
    input_series:
      - {series: 'ioregime_lustre_server_size_bytes{job="j", instance="oss", fs="f", target="OST0001"}', values: 6000x160}
      - {series: 'ioregime_lustre_server_available_bytes{job="j", instance="oss", fs="f", target="OST0001"}', values: 1340-1x160}
      - {series: 'ioregime_lustre_server_inodes{job="j", instance="oss", fs="f", target="OST0001"}', values: 60000x160}
      - {series: 'ioregime_lustre_server_free_inodes{job="j", instance="oss", fs="f", target="OST0001"}', values: 12140-1x160}
      - {series: 'ioregime_lustre_server_size_bytes{job="j", instance="oss", fs="f", target="OST0002"}', values: 6000x160}
      - {series: 'ioregime_lustre_server_available_bytes{job="j", instance="oss", fs="f", target="OST0002"}', values: 5000-10x160}
    alert_rule_test:
      - eval_time: 35m
        alertname: IoregimeTargetFilling
        exp_alerts:
          - exp_labels: {severity: warning, fs: f, resource: f-OST0001, unit: bytes}
            exp_annotations:
              summary: f-OST0001 has used 80% of its bytes, and will be full in 5h 0m 0s.
              description: 'Jobs that write to a full target fail with ENOSPC. Next step: delete files, or move them to other targets with `lfs migrate`.'
              dashboard_url: /d/ioregime-file-system?var-fs=f
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeTargetFilling

  - name: evictions_and_degraded_array_warn_and_inactive_target_does_not
    interval: 15s
    input_series:
      - {series: 'ioregime_condition{job="j", instance="a", condition="eviction", resource="f-OST0001"}', values: 1x20 stale}
      - {series: 'ioregime_condition{job="j", instance="a", condition="eviction", resource="f-OST0002"}', values: 1x8 stale}
      - {series: 'ioregime_condition{job="j", instance="b", condition="eviction", resource="g-OST0001"}', values: _x16 1x20 stale}
      - {series: 'ioregime_condition{job="j", instance="a", condition="array_degraded", resource="md0"}', values: 1x40}
      - {series: 'ioregime_condition{job="j", instance="a", condition="target_inactive", resource="f-OST0003"}', values: 1x40}
    alert_rule_test:
      - eval_time: 3m
        alertname: IoregimeEviction
        exp_alerts:
          - exp_labels: {severity: warning, fs: f}
            exp_annotations:
              summary: 1 node(s) report that f has evicted a client.
              description: >-
                An evicted client loses its cached writes, and its jobs get I/O errors. Reports: a (f-OST0001).
                Next step: read the reason in dmesg on the server, check the client's network, and rerun its failed jobs.
              dashboard_url: /d/ioregime-file-system?var-fs=f
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeEviction
      - eval_time: 7m
        alertname: IoregimeConditionPersists
        exp_alerts:
          - exp_labels: {severity: warning, condition: array_degraded, resource: md0}
            exp_annotations:
              summary: 1 node(s) report the condition array_degraded for md0.
              description: 'Affected nodes include: a. Next step: replace the member that /proc/mdstat lists as failed.'
              dashboard_url: /d/ioregime-fleet
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeConditionPersists
