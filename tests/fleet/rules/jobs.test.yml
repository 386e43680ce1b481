# Tests of the alerts about harm to jobs, with the conventions of faults.test.yml. The load starts after 5 minutes.
rule_files: [../../../packaging/prometheus/ioregime.rules.yml]
evaluation_interval: 15s
group_eval_order: [ioregime-pages, ioregime-trends, ioregime-dashboards]
tests:
  - name: flood_on_disk_pages_within_five_minutes_with_diagnosis_and_links
    interval: 15s
    external_url: https://monitor.example.org:9090/prometheus
    input_series:
      - &saturated {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="iops"}', values: &saturated_seconds 0x20 15+15x59 900x20}
      - &firm {series: 'ioregime_regime_info{job="j", instance="a", regime="iops", cause="own_load", kind="disk", resource="sdb", scope="node", confidence="firm"}', values: &during_load _x21 1x59 stale}
      - &disk {series: 'ioregime_resource_info{job="j", instance="a", kind="disk", resource="sdb", regime="iops", scope="node"}', values: *during_load}
      - &victim_cpus {series: 'ioregime_batch_job_allocated_cpus{job="j", instance="a", scheduler="slurm", jobid="11"}', values: 4x100}
      - &victim_loss {series: 'ioregime_batch_job_lost_cpu_seconds_total{job="j", instance="a", scheduler="slurm", jobid="11", regime="iops"}', values: &three_lost_cpus _x21 45+45x59 2700x20}
      - &flood_loss {series: 'ioregime_batch_job_lost_cpu_seconds_total{job="j", instance="a", scheduler="slurm", jobid="99", regime="iops"}', values: *three_lost_cpus}
      - &flood {series: 'ioregime_top_consumer_ratio{job="j", instance="a", kind="disk", resource="sdb", consumer_kind="job", consumer="99"}', values: _x21 0.9x59 stale}
      - {series: 'ioregime_resource_latency_seconds{job="j", instance="a", kind="disk", resource="sdb"}', values: _x21 0.064x59}
      - {series: 'ioregime_resource_unloaded_latency_seconds{job="j", instance="a", kind="disk", resource="sdb"}', values: _x21 0.011x59}
      - {series: 'ioregime_resource_bytes_per_second{job="j", instance="a", kind="disk", resource="sdb"}', values: _x21 2097152x59}
      - {series: 'ioregime_resource_operations_per_second{job="j", instance="a", kind="disk", resource="sdb"}', values: _x21 512x59}
    alert_rule_test:
      - eval_time: 9m15s
        alertname: IoregimeJobsLosingTime
        exp_alerts:
          - exp_labels: {severity: critical, scope: node, job: j, instance: a}
            exp_annotations:
              summary: 'Jobs on a lose 3.0 CPUs to saturated storage: job 11 loses 3.0 of 4.'
              description: >-
                a reports the regime iops with the cause own_load on disk sdb. Latency: 64ms, against 11ms without load.
                Throughput: 2MiB/s in 512 requests/s. Top consumer: job 99, with 90% of the load.
                Next step: suspend or throttle the work that causes most of the load, or run fewer jobs on this storage at once.
              dashboard_url: https://monitor.example.org:3000/d/ioregime-node?var-instance=a
              runbook_url: https://monitor.example.org:3000/d/ioregime-runbook?var-alert=IoregimeJobsLosingTime
      - {eval_time: 22m, alertname: IoregimeJobsLosingTime}
    promql_expr_test: &loss_page
      - expr: &pages count by (alertname) (last_over_time(ALERTS{alertstate="firing", severity="critical"}[1d]))
        eval_time: 23m
        exp_samples: [{labels: '{alertname="IoregimeJobsLosingTime"}', value: 1}]

  - name: job_drop_behind_constant_node_throughput_pages_only_the_drop
    interval: 15s
    input_series:
      - *saturated
      - *firm
      - *disk
      - *victim_cpus
      - *victim_loss
      - *flood
      - {series: 'ioregime_physical_cores{job="j", instance="a"}', values: 4x100}
      - {series: 'ioregime_storage_bytes_total{job="j", instance="a", op="read"}', values: 0+6291456000x100}
      - &victim_bytes {series: 'ioregime_batch_job_bytes_total{job="j", instance="a", scheduler="slurm", jobid="11", op="read"}', values: 0+6291456000x20 127401984000+1572864000x59 226492416000+6291456000x20}
    alert_rule_test:
      - eval_time: 9m15s
        alertname: IoregimeThroughputPerCoreDropped
        exp_alerts:
          - exp_labels: {severity: critical, scope: node, job: j, instance: a}
            exp_annotations:
              summary: Job 11 on a gets 25MiB/s per core, down from 100MiB/s, while it waits for storage.
              description: >-
                a reports the regime iops with the cause own_load on disk sdb. Top consumer: job 99, with 90% of the load.
                Next step: suspend or throttle the work that causes most of the load, or run fewer jobs on this storage at once.
              dashboard_url: /d/ioregime-node?var-instance=a
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeThroughputPerCoreDropped
    promql_expr_test:
      - {expr: *pages, eval_time: 23m, exp_samples: [{labels: '{alertname="IoregimeThroughputPerCoreDropped"}', value: 1}]}

  - name: failed_scrape_does_not_delay_job_drop
    interval: 15s
    input_series:
      - *saturated
      - *disk
      - *victim_loss
      - {series: 'ioregime_regime_info{job="j", instance="a", regime="iops", cause="own_load", kind="disk", resource="sdb", scope="node", confidence="firm"}', values: _x21 1x9 stale 1x20}
      - {series: 'ioregime_batch_job_allocated_cpus{job="j", instance="a", scheduler="slurm", jobid="11"}', values: 4x30 stale 4x20}
      - {series: 'ioregime_batch_job_bytes_total{job="j", instance="a", scheduler="slurm", jobid="11", op="read"}', values: 0+6291456000x20 127401984000+1572864000x9 stale 144703488000+1572864000x20}
    promql_expr_test:
      - {expr: *pages, eval_time: 9m15s, exp_samples: [{labels: '{alertname="IoregimeThroughputPerCoreDropped"}', value: 1}]}

  - name: drop_after_loss_page_sends_no_second_page
    interval: 15s
    input_series:
      [*saturated, *firm, *disk, *victim_cpus, *victim_loss, *flood,
       {series: 'ioregime_batch_job_bytes_total{job="j", instance="a", scheduler="slurm", jobid="11", op="read"}', values: 0+6291456000x44 276824064000+1572864000x36}]
    promql_expr_test: *loss_page

  - name: job_that_computes_beside_saturation_and_top_consumer_page_nobody
    interval: 15s
    input_series: [*saturated, *firm, *disk, *victim_cpus, *victim_bytes, *flood, *flood_loss]
    promql_expr_test: &no_pages [{expr: *pages, eval_time: 12m}]

  - name: tentative_saturation_pages_nobody
    interval: 15s
    input_series:
      [*saturated, *disk, *victim_cpus, *victim_loss, *victim_bytes,
       {series: 'ioregime_regime_info{job="j", instance="a", regime="iops", cause="own_load", kind="disk", resource="sdb", scope="node", confidence="tentative"}', values: *during_load}]
    promql_expr_test: *no_pages

  - name: md_check_that_slows_job_and_canary_pages_nobody
    interval: 15s
    input_series:
      - *saturated
      - *disk
      - *victim_cpus
      - *victim_loss
      - *victim_bytes
      - {series: 'ioregime_regime_info{job="j", instance="a", regime="iops", cause="maintenance", kind="disk", resource="sdb", scope="node", confidence="firm"}', values: *during_load}
      - {series: 'ioregime_raid_sync_action{job="j", instance="a", device="md0", action="check"}', values: *during_load}
      - {series: 'ioregime_canary_stream_bytes_per_second{job="j", instance="a", canary="c", op="read"}', values: 4e8x20 1e8x60}
      - {series: 'ioregime_canary_stream_timestamp_seconds{job="j", instance="a", canary="c"}', values: 0+15x80}
    promql_expr_test: *no_pages

  - name: job_with_most_of_the_wait_and_no_named_consumer_pages_nobody
    interval: 15s
    input_series:
      - *saturated
      - *firm
      - *victim_cpus
      - *victim_loss
      - &job_wait {series: 'ioregime_batch_job_wait_seconds_total{job="j", instance="a", scheduler="slurm", jobid="11"}', values: &four_tasks 0x20 60+60x59 3600x20}
      - &node_wait {series: 'ioregime_wait_seconds_total{job="j", instance="a", regime="iops"}', values: *four_tasks}
    promql_expr_test: *no_pages

  - name: job_with_minor_part_of_the_wait_and_no_named_consumer_pages
    interval: 15s
    input_series:
      [*saturated, *firm, *victim_cpus, *victim_loss, *job_wait,
       {series: 'ioregime_wait_seconds_total{job="j", instance="a", regime="iops"}', values: 0x20 300+300x59 18000x20}]
    promql_expr_test: *loss_page

  - name: waiting_tasks_on_node_without_batch_jobs_page
    interval: 15s
    input_series:
      - *saturated
      - *firm
      - *node_wait
      - &cpus {series: 'ioregime_logical_cpus{job="j", instance="a"}', values: 8x100}
      - &iowait {series: 'ioregime_cpu_seconds_total{job="j", instance="a", mode="iowait"}', values: 0+90x100}
    promql_expr_test: *loss_page

  - name: waiting_tasks_beside_busy_cpus_page_nobody
    interval: 15s
    input_series:
      [*saturated, *firm, *node_wait, *cpus, {series: 'ioregime_cpu_seconds_total{job="j", instance="a", mode="iowait"}', values: 0+15x100}]
    promql_expr_test: *no_pages

  - name: waiting_tasks_on_server_page_nobody
    interval: 15s
    input_series: [*saturated, *firm, *node_wait, *cpus, *iowait, {series: 'ioregime_nfsd_threads{job="j", instance="a"}', values: 8x100}]
    promql_expr_test: *no_pages

  - name: flood_on_lustre_sends_one_alert_for_all_nodes_with_top_job_of_server
    interval: 15s
    input_series:
      - *saturated
      - *victim_cpus
      - *victim_loss
      - &client_a {series: 'ioregime_regime_info{job="j", instance="a", regime="iops", cause="external_load", kind="ost", resource="f-OST0001", server="s1", scope="shared", confidence="firm"}', values: *during_load}
      - &ost_a {series: 'ioregime_resource_info{job="j", instance="a", kind="ost", resource="f-OST0001", regime="iops", scope="shared", fs="f", server="s1"}', values: *during_load}
      - {series: 'ioregime_regime_info{job="j", instance="b", regime="iops", cause="external_load", kind="ost", resource="f-OST0002", server="s2", scope="shared", confidence="firm"}', values: *during_load}
      - {series: 'ioregime_batch_job_lost_cpu_seconds_total{job="j", instance="b", scheduler="slurm", jobid="12", regime="iops"}', values: _x21 15+15x59 900x20}
      - {series: 'ioregime_regime_info{job="j", instance="c", regime="iops", cause="external_load", kind="ost", resource="f-OST0001", server="s1", scope="shared", confidence="firm"}', values: *during_load}
      - {series: 'ioregime_batch_job_lost_cpu_seconds_total{job="j", instance="c", scheduler="slurm", jobid="99", regime="iops"}', values: *three_lost_cpus}
      - &served {series: 'ioregime_lustre_server_recovery_status{job="j", instance="oss", fs="f", target="OST0001", status="COMPLETE"}', values: 1x100}
      - {series: 'ioregime_top_consumer_ratio{job="j", instance="oss", kind="disk", resource="sdc", consumer_kind="job", consumer="99"}', values: _x21 0.9x59 stale}
    alert_rule_test:
      - eval_time: 9m15s
        alertname: IoregimeJobsLosingTime
        exp_alerts:
          - exp_labels: {severity: critical, scope: shared, fs: f}
            exp_annotations:
              summary: Jobs on 2 node(s) lose 4.0 CPUs to the saturated file system f.
              description: >-
                a reports the regime iops with the cause external_load on ost f-OST0001 of server s1.
                Top consumer on its server: job 99, with 90% of the load.
                Next step: other nodes or a degraded server slow this storage. Throttle the top consumer if one is named, and
                otherwise check the server and the network.
              dashboard_url: /d/ioregime-file-system?var-fs=f
              runbook_url: /d/ioregime-runbook?var-alert=IoregimeJobsLosingTime
    promql_expr_test: *loss_page

  - name: maintenance_on_lustre_server_pages_nobody
    interval: 15s
    input_series:
      - *saturated
      - *victim_cpus
      - *victim_loss
      - *client_a
      - *ost_a
      - *served
      - {series: 'ioregime_regime_info{job="j", instance="oss", regime="iops", cause="maintenance", kind="disk", resource="md0", scope="shared", confidence="firm"}', values: *during_load}
      - {series: 'ioregime_resource_info{job="j", instance="b", kind="ost", resource="f-OST0001", regime="iops", scope="shared", fs="f", server="s1"}', values: *during_load}
      - {series: 'ioregime_resource_latency_seconds{job="j", instance="a", kind="ost", resource="f-OST0001"}', values: 0.5x100}
      - {series: 'ioregime_resource_latency_seconds{job="j", instance="b", kind="ost", resource="f-OST0001"}', values: 0.5x100}
      - {series: 'ioregime_lustre_median_latency_seconds{job="j", instance="a", fs="f", kind="ost"}', values: 0.02x100}
    promql_expr_test:
      - expr: count by (alertname, severity) (last_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 17m
        exp_samples: [{labels: '{alertname="IoregimeTargetSlow", severity="warning"}', value: 1}]
