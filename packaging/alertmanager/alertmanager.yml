# A complete configuration. Use it as is, or copy its routes and inhibit rules into yours. Replace the receivers at the
# end.
# The alerting rules already suppress the node alerts that a failed target or server causes. This file groups and
# inhibits the remaining alerts.
route:
  receiver: ticket
  routes:
    # A stall alert takes up to 2 min 45 s to reach Alertmanager, so the timers are short: a second stall must not be
    # delayed by the first.
    - matchers: ['alertname=~"Ioregime[A-Za-z]+Stalled"', scope="shared"]
      receiver: page
      # Group by target. Otherwise the resolved alert of an earlier stall, which Prometheus resends for 15 minutes,
      # would cause this page to be sent again.
      group_by: [alertname, fs, resource, canary]
      group_wait: 10s
      group_interval: 15s
    # Slow shared storage causes one page, regardless of the number of affected targets or nodes.
    - matchers: ['alertname=~"Ioregime[A-Za-z]+"', severity="critical", scope="shared"]
      receiver: page
      group_by: [alertname, fs, canary]
      group_wait: 30s
      group_interval: 2m
    # A node's stall and the resulting throughput drop are grouped into one page.
    - matchers: ['alertname=~"Ioregime[A-Za-z]+"', severity="critical"]
      receiver: page
      group_by: [instance]
      group_wait: 10s
      group_interval: 2m
    - matchers: ['alertname=~"Ioregime[A-Za-z]+"']
      receiver: ticket
      group_by: [alertname]
      group_wait: 2m
      group_interval: 30m
      repeat_interval: 24h

inhibit_rules:
  # A node that has paged gets no additional ticket for low throughput or saturation.
  - source_matchers: ['alertname=~"IoregimeNodeStalled|IoregimeThroughputPerCoreDropped"']
    target_matchers: ['alertname=~"IoregimeBelowFloorPerCore|IoregimeSaturated"']
    equal: [instance]
  - source_matchers: [alertname="IoregimeBelowFloorPerCore"]
    target_matchers: [alertname="IoregimeSaturated"]
    equal: [instance]
  # The other targets of a stalled server are expected to be slow.
  - source_matchers: [alertname="IoregimeServerStalled"]
    target_matchers: [alertname="IoregimeTargetSlow"]
    equal: [server]
  - source_matchers: [alertname="IoregimeCanaryStalled"]
    target_matchers: ['alertname=~"IoregimeCanary(StreamDropped|Slow|Failing)"']
    equal: [canary]

receivers:
  - name: page
    webhook_configs:
      - url: http://127.0.0.1:5001/page
  - name: ticket
    webhook_configs:
      - url: http://127.0.0.1:5001/ticket
