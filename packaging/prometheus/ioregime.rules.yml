# Recording and alerting rules for ioregime. docs/alerts.md has a runbook section for each alert.
# Use a scrape interval of 15 s, or at most 30 s. A rule reads the values that the earlier rules in its group recorded
# in the same evaluation.
#
# A rule that reads its own series is a latch: it keeps its previous value while a condition is true.
# Templates insert label values into queries only with %q, so that a label value cannot change the query.
groups:
  - name: ioregime-pages
    interval: 15s
    rules:
      # ---- Stalls of shared storage. Each fault fires one alert, for the largest component that explains the fault.

      # A client with stalled OSTs on three or more servers is cut off by the network, so its stalls are not attributed
      # to those servers. The threshold is not two, because a client that loses one server also tries the failover
      # partner.
      - record: instance_fs:ioregime_cut_off:servers
        expr: |
          count by (job, instance, fs) (
            group by (job, instance, fs, server) (ioregime_resource_info{regime="stalled", kind="ost"})
          ) >= 3

      - record: resource_server:ioregime_lost:nodes
        expr: |
          count by (kind, fs, resource, server) (
            ioregime_lustre_import_lost unless on (job, instance, fs) instance_fs:ioregime_cut_off:servers
          )

      - record: fs:ioregime_mounted:nodes
        expr: count by (fs) (ioregime_lustre_client_mounts)

      # A target also counts as stalled if more than half of the clients have lost their connection to it, even if no
      # job is accessing the target.
      - record: resource_server:ioregime_unanswered:nodes
        expr: |
          count by (kind, fs, resource, server) (
            ioregime_resource_info{regime="stalled", kind=~"ost|mdt|nfs"}
            unless on (job, instance, fs) instance_fs:ioregime_cut_off:servers
          )
          or on (resource) resource_server:ioregime_lost:nodes and on (resource) (
            sum by (fs, resource) (resource_server:ioregime_lost:nodes) > on (fs) group_left () fs:ioregime_mounted:nodes / 2
          )

      # A Lustre target keeps the `server` label that the largest number of clients reported at the start of the stall,
      # because clients then try other servers. An NFS resource is named by its mount point, so the same `resource` with
      # a different `server` is a separate stall.
      - record: resource:ioregime_stall_start:timestamp_seconds
        expr: |
          resource:ioregime_stall_start:timestamp_seconds{kind!="nfs"} and on (resource) resource_server:ioregime_unanswered:nodes
          or on (resource) topk by (resource) (1, resource_server:ioregime_unanswered:nodes{kind!="nfs"}) * 0 + time()
          or resource:ioregime_stall_start:timestamp_seconds{kind="nfs"} and resource_server:ioregime_unanswered:nodes
          or resource_server:ioregime_unanswered:nodes{kind="nfs"} * 0 + time()

      # The durations of the stalls that have lasted at least 2 minutes, which is longer than a failover.
      - record: resource:ioregime_long_stall:seconds
        expr: |
          time() - (
            resource:ioregime_stall_start:timestamp_seconds == resource:ioregime_stall_start:timestamp_seconds offset 2m
          )

      # Excludes a file system while more than half of its clients are cut off, because the stalls that the remaining
      # clients report are part of the same network fault.
      - record: resource:ioregime_blamed:seconds
        expr: |
          resource:ioregime_long_stall:seconds
          unless on (fs) count by (fs) (instance_fs:ioregime_cut_off:servers) > fs:ioregime_mounted:nodes / 2

      - record: server:ioregime_stalled:targets
        expr: count by (server) (resource:ioregime_stall_start:timestamp_seconds{server!=""})

      # The targets of a server stall and recover at different times. The alert therefore also fires if one stall is
      # long and a second target was stalled in the last 2 minutes, unless IoregimeTargetStalled is already firing for
      # the server.
      - alert: IoregimeServerStalled
        expr: |
          server:ioregime_stalled:targets and on (server) (
            count by (server) (resource:ioregime_blamed:seconds) > 1
            or max_over_time(server:ioregime_stalled:targets[2m]) > 1
              and on (server) resource:ioregime_blamed:seconds
              unless on (server) ALERTS{alertname="IoregimeTargetStalled"}
          )
        labels: {severity: critical, scope: shared}
        annotations:
          summary: >-
            Server {{ $labels.server }} has not responded for
            {{ range printf "max(resource:ioregime_long_stall:seconds{server=%q})" $labels.server | query }}{{ humanizeDuration .Value }}{{ end }}
            on {{ $value }} of its targets.
          description: >-
            Check the server, and fail over its targets if it is down. Stalled targets:
            {{- range printf "resource:ioregime_stall_start:timestamp_seconds{server=%q}" $labels.server | query | sortByLabel "resource" }}
            {{ .Labels.resource }}{{ end }}.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimeserverstalled

      - alert: IoregimeTargetStalled
        expr: resource:ioregime_blamed:seconds unless on (server) ALERTS{alertname="IoregimeServerStalled"}
        labels: {severity: critical, scope: shared}
        annotations:
          summary: >-
            {{ $labels.resource }} on server {{ $labels.server }} has not responded to
            {{ range printf "sum(resource_server:ioregime_unanswered:nodes{resource=%q, kind!='nfs'} or resource_server:ioregime_unanswered:nodes{resource=%[1]q, server=%q})" $labels.resource $labels.server | query }}{{ .Value }}{{ end }}
            node(s) for {{ humanizeDuration $value }}.
          description: Run `ioregime status` on the server, and check the disks of the target.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimetargetstalled

      - alert: IoregimeFileSystemStalled
        expr: count by (fs) (instance_fs:ioregime_cut_off:servers)
        for: 2m
        labels: {severity: critical, scope: shared}
        annotations:
          summary: >-
            {{ $value }} of
            {{ range printf "fs:ioregime_mounted:nodes{fs=%q}" $labels.fs | query }}{{ .Value }}{{ end }}
            clients of {{ $labels.fs }} get no response from three or more of its servers.
          description: >-
            Check the network between the clients and the servers. Affected clients include:
            {{- range printf "topk(5, instance_fs:ioregime_cut_off:servers{fs=%q})" $labels.fs | query | sortByLabel "instance" }}
            {{ .Labels.instance }}{{ end }}.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimefilesystemstalled

      # ---- Slow targets.

      # The number of nodes that report a target as saturated, with over four times the latency of the fleet's median
      # target. `contention` is excluded, because the jobs' access pattern causes it and the target has no fault.
      - record: resource:ioregime_slow:nodes
        expr: |
          count by (kind, fs, resource, server) (
            ioregime_resource_info{kind=~"ost|mdt", regime=~"iops|bandwidth|metadata"}
            * on (job, instance, kind, resource) group_left () ioregime_resource_latency_seconds{kind=~"ost|mdt"}
            > on (fs, kind) group_left () 4 * quantile by (fs, kind) (0.5, ioregime_lustre_median_latency_seconds)
          )

      # Slow targets on more than two servers indicate high load instead of a fault. A target that is slow for a single
      # node may also be caused by load, so the next rule only warns about it.
      - alert: IoregimeTargetSlow
        expr: |
          resource:ioregime_slow:nodes > 1
          unless on (fs) count by (fs) (group by (fs, server) (resource:ioregime_slow:nodes)) > 2
        for: 2m
        labels: {severity: critical, scope: shared}
        annotations: &slow_target
          summary: >-
            {{ $labels.resource }} on server {{ $labels.server }} has a latency of
            {{ range printf "quantile(0.5, ioregime_resource_latency_seconds{kind=%q, resource=%q})" $labels.kind $labels.resource | query }}{{ humanizeDuration .Value }}{{ end }}
            for {{ $value }} node(s); the median target has
            {{ range printf "quantile(0.5, ioregime_lustre_median_latency_seconds{kind=%q, fs=%q})" $labels.kind $labels.fs | query }}{{ humanizeDuration .Value }}{{ end }}.
          description: Run `ioregime status` on the server to identify the slow disk or the job that overloads the target.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimetargetslow

      - alert: IoregimeTargetSlow
        expr: |
          resource:ioregime_slow:nodes == 1
          unless on (fs) count by (fs) (group by (fs, server) (resource:ioregime_slow:nodes)) > 2
        for: 10m
        labels: {severity: warning, scope: shared}
        annotations: *slow_target

      # ---- The resources, nodes and canaries that the alerts above explain. Their own alerts are suppressed.

      - record: resource:ioregime_paged:info
        expr: |
          group by (fs, resource, server) (
            resource:ioregime_long_stall:seconds
            or ALERTS{alertname="IoregimeTargetSlow", alertstate="firing", severity="critical"}
          )

      # Uses the last hour of samples, because a server that is down exports no list of its targets.
      - record: instance_resource:ioregime_served:info
        expr: |
          group by (job, instance, resource) (
            label_join(last_over_time(ioregime_lustre_server_recovery_status[1h]), "resource", "-", "fs", "target")
          )

      # The nodes that are affected by a target that has paged, or that serve such a target.
      - record: instance:ioregime_explained:info
        expr: |
          group by (job, instance) (
            (last_over_time(ioregime_resource_info{kind=~"ost|mdt"}[1m]) or instance_resource:ioregime_served:info)
              and on (resource) resource:ioregime_paged:info
            or last_over_time(ioregime_resource_info{kind="nfs"}[1m]) and on (resource, server) resource:ioregime_paged:info
            or instance_fs:ioregime_cut_off:servers
              and on (fs) ALERTS{alertname="IoregimeFileSystemStalled", alertstate="firing"}
          )

      # A canary can block before the stall of its target is detected, so this rule includes a stall from its start
      # instead of after 2 minutes.
      - record: canary:ioregime_explained:info
        expr: |
          group by (canary) (
            ioregime_canary_storage_info{fs!=""}
              and on (fs) (resource:ioregime_stall_start:timestamp_seconds or resource:ioregime_paged:info)
            or ioregime_canary_storage_info{server!=""} and on (server) resource:ioregime_stall_start:timestamp_seconds
          )

      # ---- Stalls that no target explains.

      - alert: IoregimeCanaryStalled
        expr: |
          count by (canary) (
            label_join(ioregime_resource_info{regime="stalled", kind="canary", scope="shared"}, "canary", "", "resource")
            unless on (job, instance) instance_fs:ioregime_cut_off:servers
          )
          unless canary:ioregime_explained:info
        for: 2m
        labels: {severity: critical, scope: shared}
        annotations:
          summary: Canary {{ $labels.canary }} has been blocked for over two minutes, currently on {{ $value }} node(s).
          description: >-
            Check the storage that the canary probes. Affected nodes include:
            {{- range printf "topk(5, ioregime_resource_info{regime='stalled', kind='canary', resource=%q})" $labels.canary | query | sortByLabel "instance" }}
            {{ .Labels.instance }}{{ end }}.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimecanarystalled

      # A stacked device (loop, dm, md, zd) or a local canary counts only if it is the resource in the node's verdict,
      # which means that the daemon found no underlying cause.
      - record: instance_resource:ioregime_own_stall:info
        expr: |
          ioregime_resource_info{regime="stalled", kind=~"disk|service", resource!~"(loop|dm-|md|zd)[0-9]+"}
          or (ioregime_resource_info{regime="stalled", kind="disk"} or ioregime_resource_info{regime="stalled", scope="node"})
            and on (job, instance, kind, resource) ioregime_regime_info{regime="stalled"}

      - alert: IoregimeNodeStalled
        expr: |
          count without (kind, resource, regime, scope, fs, server) (instance_resource:ioregime_own_stall:info)
          unless on (job, instance) (
            instance_resource:ioregime_served:info and on (resource) resource:ioregime_stall_start:timestamp_seconds
          )
        for: 2m
        labels: {severity: critical, scope: node}
        annotations:
          summary: >-
            {{ $labels.instance }} has been stalled for over two minutes on {{ $value }} resource(s) of its own:
            {{- range printf "instance_resource:ioregime_own_stall:info{job=%q, instance=%q}" $labels.job $labels.instance | query | sortByLabel "resource" }}
            {{ .Labels.resource }}{{ end }}.
          description: Check dmesg for I/O errors and hung tasks. If the disk is local, drain the node.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimenodestalled

      # ---- Throughput per physical core.

      # Each loop device is evaluated separately, because the node's total excludes loop devices and no other counter
      # may include their backing storage.
      - record: instance_layer:ioregime_bytes_per_core:rate1m
        expr: |
          (
            label_replace(sum without (op) (rate(ioregime_storage_bytes_total[1m])), "layer", "storage", "", "")
            or label_replace(sum without (op) (rate(ioregime_disk_bytes_total{device=~"loop[0-9]+"}[1m])), "layer", "loop", "", "")
          )
          / ignoring (layer, device) group_left () last_over_time(ioregime_physical_cores[1m])

      - record: instance:ioregime_bytes_per_core:rate1m
        expr: max without (layer) (sum without (device) (instance_layer:ioregime_bytes_per_core:rate1m))

      # The throughput per core while jobs perform I/O. Idle, stalled and unknown periods are excluded from the
      # baseline.
      - record: instance_layer:ioregime_busy_bytes_per_core:rate1m
        expr: |
          instance_layer:ioregime_bytes_per_core:rate1m
          unless ignoring (layer, device) sum without (regime) (rate(ioregime_regime_seconds_total{regime=~"idle|stalled|unknown"}[1m])) > 0.5

      # The baseline throughput: the 75th percentile of the last 10 minutes. The value is latched during a drop, so that
      # the reduced throughput does not become the baseline.
      - record: instance_layer:ioregime_usual_bytes_per_core:rate1m
        expr: |
          last_over_time(instance_layer:ioregime_usual_bytes_per_core:rate1m[10m])
            and last_over_time(instance_layer:ioregime_dropped_bytes_per_core:rate1m[10m])
          or quantile_over_time(0.75, instance_layer:ioregime_busy_bytes_per_core:rate1m[10m])

      # The nodes that have a saturated or stalled resource. The `latency` regime is excluded: the storage has spare
      # capacity, so lower throughput means lower demand. Canaries and links are excluded, because a slow canary or a
      # link that other traffic saturates does not imply that a job is waiting.
      - record: instance_layer_scope:ioregime_held_back:info
        expr: |
          label_replace(
            group by (job, instance, scope) (
              last_over_time(ioregime_resource_info{regime!="latency", kind!~"canary|link", resource!~"loop[0-9]+"}[1m])
            ),
            "layer", "storage", "", ""
          )
          or label_replace(
            group by (job, instance, scope, device) (
              label_join(last_over_time(ioregime_resource_info{regime!="latency", resource=~"loop[0-9]+"}[1m]), "device", "", "resource")
            ),
            "layer", "loop", "", ""
          )

      # Throughput below half of the baseline, while the node is saturated or stalled for more than half of the time.
      - record: instance_layer:ioregime_dropped_bytes_per_core:rate1m
        expr: |
          instance_layer:ioregime_bytes_per_core:rate1m < 0.5 * instance_layer:ioregime_usual_bytes_per_core:rate1m
          and on (job, instance, layer, device) instance_layer_scope:ioregime_held_back:info
          and ignoring (layer, device) sum without (regime) (
            rate(ioregime_regime_seconds_total{regime=~"iops|bandwidth|network|client|metadata|contention|stalled"}[1m])
          ) > 0.5

      # Alertmanager uses `scope` to group all nodes that shared storage affects into one page. The label is latched,
      # because Prometheus treats an alert with different labels as a new alert.
      - alert: IoregimeThroughputPerCoreDropped
        expr: |
          max without (layer, device) (instance_layer:ioregime_dropped_bytes_per_core:rate1m)
          * on (job, instance) group_left (scope) (
            group by (job, instance, scope) (ALERTS{alertname="IoregimeThroughputPerCoreDropped"})
            or on (job, instance) group by (job, instance, scope) (instance_layer_scope:ioregime_held_back:info{scope="shared"})
            or on (job, instance) group by (job, instance, scope) (instance_layer_scope:ioregime_held_back:info)
          )
          unless on (job, instance) instance:ioregime_explained:info
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} gets {{ humanize1024 $value }}B/s per core
            {{- range printf "instance_layer:ioregime_usual_bytes_per_core:rate1m{instance=%q} and topk(1, instance_layer:ioregime_dropped_bytes_per_core:rate1m{instance=%[1]q})" $labels.instance | query }}
            {{- with .Labels.device }} on {{ . }}{{ end }}, down from {{ humanize1024 .Value }}B/s{{ end }},
            while its jobs wait for storage.
          description: Run `ioregime status` on the node to see the limiting resource and the recommended action.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimethroughputpercoredropped

      # The node's regime as a number that increases with severity, for the dashboards. A rank never changes, because
      # stored samples would then show another regime.
      - record: instance:ioregime_regime:rank
        expr: |
          max without (regime, cause, kind, resource, server, scope, confidence) (
            ioregime_regime_info{regime="idle"} * 0
            or ioregime_regime_info{regime="healthy"} * 1
            or ioregime_regime_info{regime="unknown"} * 2
            or ioregime_regime_info{regime="latency"} * 3
            or ioregime_regime_info{regime="client"} * 4
            or ioregime_regime_info{regime="contention"} * 4.5
            or ioregime_regime_info{regime="metadata"} * 5
            or ioregime_regime_info{regime="bandwidth"} * 6
            or ioregime_regime_info{regime="iops"} * 7
            or ioregime_regime_info{regime="network"} * 8
            or ioregime_regime_info{regime="stalled"} * 9
          )

  - name: ioregime-trends
    interval: 1m
    rules:
      # ---- Canary stream throughput.

      # The baseline stream throughput: the 75th percentile of the last hour. The value is latched while that hour
      # contains a stream below half of the baseline.
      - record: instance_canary_op:ioregime_usual_stream:bytes_per_second
        expr: |
          last_over_time(instance_canary_op:ioregime_usual_stream:bytes_per_second[1h])
            > 2 * min_over_time(ioregime_canary_stream_bytes_per_second[1h])
          or quantile_over_time(0.75, ioregime_canary_stream_bytes_per_second[1h])

      # The end time of the first stream in the current sequence of consecutive slow streams.
      - record: instance_canary_op:ioregime_first_slow_stream:timestamp_seconds
        expr: |
          (
            instance_canary_op:ioregime_first_slow_stream:timestamp_seconds
            or ioregime_canary_stream_bytes_per_second * 0 + ignoring (op) group_left () ioregime_canary_stream_timestamp_seconds
          )
          and ioregime_canary_stream_bytes_per_second < 0.5 * instance_canary_op:ioregime_usual_stream:bytes_per_second

      # A drop requires a second slow stream, because one stream can be an outlier and the gauge keeps that value until
      # the next stream. The ratio is latched, so that the alert continues across a restart of the daemon.
      - record: instance_canary_op:ioregime_dropped_stream:ratio
        expr: |
          (
            max_over_time(ioregime_canary_stream_bytes_per_second[3m])
              and ignoring (op) changes(ioregime_canary_stream_timestamp_seconds[3m]) > 1
            or max_over_time(ioregime_canary_stream_bytes_per_second[7m])
          )
          / instance_canary_op:ioregime_usual_stream:bytes_per_second < 0.5
          and (
            instance_canary_op:ioregime_first_slow_stream:timestamp_seconds
              != ignoring (op) group_left () ioregime_canary_stream_timestamp_seconds
            or instance_canary_op:ioregime_dropped_stream:ratio
          )

      # The scope is `shared` unless the daemon reports that the canary's storage is local.
      - record: instance_canary_scope:ioregime_dropped_stream:ratio
        expr: |
          label_replace(min without (op) (instance_canary_op:ioregime_dropped_stream:ratio), "scope", "node", "", "")
            and on (job, instance, canary)
              last_over_time(ioregime_canary_local[7m]) == 1
          or ignoring (scope)
            label_replace(min without (op) (instance_canary_op:ioregime_dropped_stream:ratio), "scope", "shared", "", "")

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
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimecanarystreamdropped

      - alert: IoregimeCanaryStreamDropped
        expr: instance_canary_scope:ioregime_dropped_stream:ratio{scope="node"}
        labels: {severity: critical, scope: node}
        annotations:
          summary: >-
            The stream of canary {{ $labels.canary }} has dropped to {{ humanizePercentage $value }} of its baseline
            throughput on the local storage of {{ $labels.instance }}.
          description: A new job on the node would have the same low throughput. Check for a rebuild, a scrub or a failing disk.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimecanarystreamdropped

      # ---- Warnings.

      - record: instance:ioregime_saturated:ratio_rate2m
        expr: sum without (regime) (rate(ioregime_regime_seconds_total{regime=~"iops|bandwidth|network|client|metadata|contention"}[2m]))

      - alert: IoregimeBelowFloorPerCore
        expr: |
          instance:ioregime_bytes_per_core:rate1m < ioregime_floor_per_core_bytes_per_second
          and instance:ioregime_saturated:ratio_rate2m > 0.5
          and on (job, instance) instance_layer_scope:ioregime_held_back:info
          unless on (job, instance) instance:ioregime_explained:info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} is saturated at {{ humanize1024 $value }}B/s per core, below its floor (throughput target) of
            {{ range printf "max(ioregime_floor_per_core_bytes_per_second{instance=%q})" $labels.instance | query }}{{ humanize1024 .Value }}{{ end }}B/s.
          description: Run `ioregime status` on the node. Set floor_per_core = 0 on nodes without a throughput target.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimebelowfloorpercore

      - alert: IoregimeSaturated
        expr: instance:ioregime_saturated:ratio_rate2m > 0.5 unless on (job, instance) instance:ioregime_explained:info
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} has been saturated for over 15 minutes, recently {{ humanizePercentage $value }} of the time.
          description: Run `ioregime status` on the node to see the limiting resource and the recommended action.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimesaturated

      - alert: IoregimeCanaryFailing
        expr: |
          count by (canary) (
            group by (job, instance, canary) (
              avg_over_time(ioregime_canary_success[2m]) < 0.75 or ioregime_canary_osts{state="failed"} > 0
            )
            unless on (job, instance, canary)
              label_join(ioregime_resource_regime{kind="canary", regime="stalled"}, "canary", "", "resource")
          )
          unless canary:ioregime_explained:info
        for: 5m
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
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimecanaryfailing

      - alert: IoregimeCanarySlow
        expr: |
          count by (canary) (
            label_join(ioregime_resource_regime{kind="canary", regime=~"iops|metadata"}, "canary", "", "resource")
          )
          unless canary:ioregime_explained:info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Canary {{ $labels.canary }} is much slower than its baseline on {{ $value }} node(s), at
            {{ range printf "quantile(0.5, ioregime_resource_latency_seconds{kind='canary', resource=%q})" $labels.canary | query }}{{ humanizeDuration .Value }}{{ end }}
            per probe.
          description: Check the load on the storage that the canary probes.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimecanaryslow

      - alert: IoregimeImportLost
        expr: |
          count by (fs) (
            group by (job, instance, fs) (
              ioregime_lustre_import_lost
              unless on (resource) resource:ioregime_stall_start:timestamp_seconds
              unless on (server) server:ioregime_stalled:targets
              unless on (job, instance, fs) instance_fs:ioregime_cut_off:servers
            )
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} client(s) of {{ $labels.fs }} have lost the connection to a target.'
          description: >-
            A job that accesses the target will block.
            {{- range printf "topk(5, ioregime_lustre_import_lost{fs=%q})" $labels.fs | query | sortByLabel "instance" }}
            {{ .Labels.instance }}: {{ .Labels.resource }}.{{ end }}
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimeimportlost

      - alert: IoregimeTuningDrift
        expr: count by (parameter) (ioregime_audit_mismatches > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.parameter }} differs from the profile on {{ $value }} node(s).'
          description: >-
            Run `ioregime audit` on a node to see the command that sets the parameter. Affected nodes include:
            {{- range printf "topk(5, ioregime_audit_mismatches{parameter=%q} > 0)" $labels.parameter | query | sortByLabel "instance" }}
            {{ .Labels.instance }}{{ end }}.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimetuningdrift

      - alert: IoregimeBlind
        expr: |
          count without (source) (ioregime_source_up == 0)
          or sum without (regime) (ioregime_regime{regime="unknown"} == 1) * 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }}
            {{ if $value }}cannot read {{ $value }} source(s){{ else }}has no verdict, though no source has failed{{ end }},
            so saturation or a stall on the node may not fire an alert.
          description: >-
            {{ if $value }}Run `ioregime check` on the node to see the unreadable sources and the fix.
            {{- else }}Run `ioregime status` on the node to see why its regime is unknown.{{ end }}
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimeblind

      # A scrape job that is not named `ioregime` is identified by having scraped ioregime_build_info in the last hour.
      - alert: IoregimeAbsent
        expr: |
          up == 0 and on (job) (up{job="ioregime"} or last_over_time(ioregime_build_info[1h]))
          unless on (job, instance) instance:ioregime_explained:info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Prometheus has not reached ioregime on {{ $labels.instance }} for over 5 minutes.'
          description: The Targets page of Prometheus shows the scrape error.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimeabsent

      - alert: IoregimeScrapedTooSeldom
        expr: count by (job) (ioregime_build_info unless on (job, instance) rate(ioregime_regime_seconds_total{regime="idle"}[1m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} node(s) of job {{ $labels.job }} are scraped less than twice a minute.'
          description: Throughput drops cannot be detected on these nodes. Set scrape_interval to 15s.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimescrapedtooseldom

      - alert: IoregimeReloadFailed
        expr: ioregime_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has failed to reload its configuration file for over 5 minutes, and uses the previous configuration.'
          description: Run `ioregime check` on the node to see the error, and fix the file before the next restart.
          runbook_url: file:///usr/share/doc/ioregime/docs/alerts.md#ioregimereloadfailed

  # Precomputed sums over all clients, because a dashboard query over the raw series would be too slow.
  - name: ioregime-dashboards
    interval: 1m
    rules:
      - record: target_op:ioregime_lustre_rpc_bytes:rate1m
        expr: sum by (job, fs, target, op) (rate(ioregime_lustre_rpc_bytes_total[1m]))
      - record: target_op:ioregime_lustre_rpcs:rate1m
        expr: |
          sum by (job, fs, target, op) (
            rate(ioregime_lustre_rpcs_total{op=~"read|write"}[1m]) or rate(ioregime_lustre_rpcs_total{target=~"MDT[0-9a-f*]+"}[1m])
          )
      - record: target_op:ioregime_lustre_rpc_seconds:rate1m
        expr: |
          sum by (job, fs, target, op) (
            rate(ioregime_lustre_rpc_seconds_total{op=~"read|write"}[1m])
            or rate(ioregime_lustre_rpc_seconds_total{target=~"MDT[0-9a-f*]+"}[1m])
          )
      - record: resource:ioregime_troubled:nodes
        expr: count by (job, fs, resource, server, regime) (ioregime_resource_info{kind=~"ost|mdt"})
      - record: instance_canary_op:ioregime_canary_duration_seconds:mean2m
        expr: rate(ioregime_canary_duration_seconds_sum[2m]) / (rate(ioregime_canary_duration_seconds_count[2m]) > 0)
