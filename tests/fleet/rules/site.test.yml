# Tests of the rules that `ioregime rules site.toml` writes, with the conventions of faults.test.yml.
rule_files: [../../../target/site.rules.yml]
evaluation_interval: 15s
group_eval_order: [ioregime-pages, ioregime-trends, ioregime-dashboards]
tests:
  - name: drop_of_30_percent_pages_after_90_seconds_except_on_login_node
    interval: 15s
    input_series:
      - {series: 'up{job="j", instance="a"}', values: 1x40}
      - {series: 'ioregime_physical_cores{job="j", instance="a"}', values: 4x40}
      - {series: 'ioregime_storage_bytes_total{job="j", instance="a", op="read"}', values: &bytes 0+6291456000x8 54735667200+4404019200x30}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="a", regime="iops"}', values: &seconds 0x8 15+15x30}
      - {series: 'ioregime_resource_info{job="j", instance="a", kind="disk", resource="sdb", regime="iops", scope="node"}', values: _x9 1x30}
      - {series: 'up{job="j", instance="b", class="login \"ü\""}', values: 1x40}
      - {series: 'ioregime_physical_cores{job="j", instance="b"}', values: 4x40}
      - {series: 'ioregime_storage_bytes_total{job="j", instance="b", op="read"}', values: *bytes}
      - {series: 'ioregime_regime_seconds_total{job="j", instance="b", regime="iops"}', values: *seconds}
      - {series: 'ioregime_resource_info{job="j", instance="b", kind="disk", resource="sdb", regime="iops", scope="node"}', values: _x9 1x30}
    alert_rule_test:
      - eval_time: 4m45s
        alertname: IoregimeThroughputPerCoreDropped
        exp_alerts:
          - exp_labels: {severity: critical, scope: node, job: j, instance: a}
            exp_annotations:
              summary: a gets 70MiB/s per core, down from 100MiB/s, while its jobs wait for storage.
              description: 'Next step: run `ioregime status` on the node to see the limiting resource.'
              dashboard_url: https://grafana.example.org/d/ioregime-node?var-instance=a
              runbook_url: https://wiki.example.org/alerts#ioregimethroughputpercoredropped

  - name: listed_nodes_warn_unless_an_ioregime_job_scrapes_them
    interval: 15s
    input_series:
      - {series: 'up{job="ioregime", instance="node001"}', values: 1x10}
      - {series: 'up{job="ioregime", instance="node002.example.org:10469"}', values: 0x10}
      - {series: 'up{job="ioregime", instance="oss1.example.org:10469"}', values: 1x10}
      - {series: 'up{job="ioregime", instance="unlisted"}', values: 1x10}
      - {series: 'up{job="node", instance="login1:9100"}', values: 1x10}
    alert_rule_test:
      - eval_time: 2m
        alertname: IoregimeNotScraped
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 listed node(s) are not among the scrape targets, so no alert can fire for them.
              description: >-
                They include: login1 node003.
                Next step: add them to the targets of Prometheus, or remove them from `nodes` in the settings of the rules.
              dashboard_url: https://grafana.example.org/d/ioregime-fleet
              runbook_url: https://wiki.example.org/alerts#ioregimenotscraped
