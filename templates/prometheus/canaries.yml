<% import "prometheus/macros.yml" as macros %>      # ---- Canary stream throughput.

      # The baseline stream throughput: the 75th percentile of the last hour. The value is latched while that hour
      # contains a slow stream.
      - record: instance_canary_op:ioregime_usual_stream:bytes_per_second
        expr: |
          last_over_time(instance_canary_op:ioregime_usual_stream:bytes_per_second[1h])
            > min_over_time(ioregime_canary_stream_bytes_per_second[1h]) / <{ site.stream_drop_ratio }>
          or quantile_over_time(0.75, ioregime_canary_stream_bytes_per_second[1h])

      # The end time of the first stream in the current sequence of consecutive slow streams.
      - record: instance_canary_op:ioregime_first_slow_stream:timestamp_seconds
        expr: |
          (
            instance_canary_op:ioregime_first_slow_stream:timestamp_seconds
            or ioregime_canary_stream_bytes_per_second * 0 + ignoring (op) group_left () ioregime_canary_stream_timestamp_seconds
          )
          and ioregime_canary_stream_bytes_per_second < <{ site.stream_drop_ratio }> * instance_canary_op:ioregime_usual_stream:bytes_per_second

      # A drop requires a second slow stream, because one stream can be an outlier and the gauge keeps that value until
      # the next stream. The ratio is latched, so that the alert continues across a restart of the daemon.
      - record: instance_canary_op:ioregime_dropped_stream:ratio
        expr: |
          (
            max_over_time(ioregime_canary_stream_bytes_per_second[3m])
              and ignoring (op) changes(ioregime_canary_stream_timestamp_seconds[3m]) > 1
            or max_over_time(ioregime_canary_stream_bytes_per_second[7m])
          )
          / instance_canary_op:ioregime_usual_stream:bytes_per_second < <{ site.stream_drop_ratio }>
          and (
            instance_canary_op:ioregime_first_slow_stream:timestamp_seconds
              != ignoring (op) group_left () ioregime_canary_stream_timestamp_seconds
            or instance_canary_op:ioregime_dropped_stream:ratio
          )

      # The scope is `shared` unless the daemon reports that the canary's storage is local. A node is left out for
      # two stream intervals after maintenance, which ends by itself, and after a page for its jobs.
      - record: instance_canary_scope:ioregime_dropped_stream:ratio
        expr: |
          (
            label_replace(min without (op) (instance_canary_op:ioregime_dropped_stream:ratio), "scope", "node", "", "")
              and on (job, instance, canary) last_over_time(ioregime_canary_local[7m]) == 1
            or ignoring (scope)
              label_replace(min without (op) (instance_canary_op:ioregime_dropped_stream:ratio), "scope", "shared", "", "")
          )
          unless on (job, instance) (last_over_time(ioregime_raid_sync_action[10m]) or max_over_time(ioregime_zfs_pool_scanning[10m]) > 0)
          unless on (job, instance) last_over_time(instance:ioregime_loss_paged:info[10m])
          unless on (job, instance) last_over_time(instance:ioregime_drop_paged:info[10m])<{ site.format_exemptions("IoregimeCanaryStreamDropped") }>

      - alert: IoregimeCanaryStreamDropped
        expr: |
          count by (canary) (instance_canary_scope:ioregime_dropped_stream:ratio{scope="shared"})
          unless last_over_time(canary:ioregime_explained:info[7m])
        labels: {severity: critical, scope: shared}
        annotations:
          summary: >-
            The stream of canary {{ $labels.canary }} has dropped to
            {{ range printf "quantile(0.5, instance_canary_scope:ioregime_dropped_stream:ratio{scope='shared', canary=%q})" $labels.canary | query }}{{ humanizePercentage .Value }}{{ end }}
            of its baseline throughput on {{ $value }} node(s).
          description: >-
            A new job would have the same low throughput. Slowest nodes:
            {{- range printf "bottomk(5, instance_canary_scope:ioregime_dropped_stream:ratio{scope='shared', canary=%q})" $labels.canary | query }}
            {{ .Labels.instance }}{{ end }}.
            Next step: check the links if few nodes are slow, and otherwise the load on the servers.
          <{ macros::add_links("IoregimeCanaryStreamDropped", "ioregime-fleet") }>

      - alert: IoregimeCanaryStreamDropped
        expr: instance_canary_scope:ioregime_dropped_stream:ratio{scope="node"}
        labels: {severity: critical, scope: node}
        annotations:
          summary: >-
            The stream of canary {{ $labels.canary }} has dropped to {{ humanizePercentage $value }} of its baseline
            throughput on the local storage of {{ $labels.instance }}.
          description: 'A new job on the node would have the same low throughput. Next step: check dmesg and smartctl for a failing disk.'
          <{ macros::add_node_links("IoregimeCanaryStreamDropped") }>

      # ---- Canaries that fail or are slow.

      - alert: IoregimeCanaryFailing
        expr: |
          count by (canary) (
            group by (job, instance, canary) (
              avg_over_time(ioregime_canary_success[2m]) < 0.75 or ioregime_canary_osts{state="failed"} > 0
            )
            unless on (job, instance, canary)
              label_join(ioregime_resource_regime{kind="canary", regime="stalled"}, "canary", "", "resource")<{ site.format_exemptions("IoregimeCanaryFailing") }>
          )
          unless canary:ioregime_explained:info
        for: <{ site.format_duration("IoregimeCanaryFailing") }>
        labels: {severity: warning}
        annotations:
          summary: Canary {{ $labels.canary }} fails on {{ $value }} node(s).
          description: >-
            {{ $probes := printf "topk(5, ioregime_canary_failure{canary=%q})" $labels.canary | query | sortByLabel "instance" -}}
            {{ $sweeps := printf "topk(5, ioregime_canary_osts{canary=%q, state='failed'} > 0)" $labels.canary | query | sortByLabel "instance" -}}
            {{ if or $probes (not $sweeps) }}Run `ioregime check` on a node to see the fix.
            {{- range $probes }} {{ .Labels.instance }}: {{ .Labels.reason }}.{{ end }}{{ if $sweeps }} {{ end }}{{ end -}}
            {{ if $sweeps }}Run `ioregime status` on a node to see why an OST fails.
            {{- range $sweeps }} {{ .Labels.instance }}: {{ .Value }} OST(s) failed
            {{- with printf "topk(5, ioregime_canary_ost_success{canary=%q, instance=%q} == 0)" .Labels.canary .Labels.instance | query | sortByLabel "target" }}; unreadable:
            {{- range . }} {{ with .Labels.fs }}{{ . }}-{{ end }}{{ .Labels.target }}{{ end }}{{ end }}.{{ end }}{{ end }}
          <{ macros::add_links("IoregimeCanaryFailing", "ioregime-fleet") }>

      - alert: IoregimeCanarySlow
        expr: |
          count by (canary) (
            label_join(ioregime_resource_regime{kind="canary", regime=~"iops|metadata"}, "canary", "", "resource")<{ site.format_exemptions("IoregimeCanarySlow") }>
          )
          unless canary:ioregime_explained:info
        for: <{ site.format_duration("IoregimeCanarySlow") }>
        labels: {severity: warning}
        annotations:
          summary: >-
            Canary {{ $labels.canary }} is much slower than its baseline on {{ $value }} node(s), at
            {{ range printf "quantile(0.5, ioregime_resource_latency_seconds{kind='canary', resource=%q})" $labels.canary | query }}{{ humanizeDuration .Value }}{{ end }}
            per probe.
          description: >-
            Affected nodes include:
            {{- range printf "topk(5, ioregime_resource_latency_seconds{kind='canary', resource=%q})" $labels.canary | query | sortByLabel "instance" }}
            {{ .Labels.instance }}{{ end }}.
            Next step: check the load on the storage that the canary probes.
          <{ macros::add_links("IoregimeCanarySlow", "ioregime-fleet") }>
