<% import "prometheus/macros.yml" as macros %>      # ---- Throughput per physical core.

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

      # Throughput far below the baseline, while the node is saturated or stalled for more than half of the time.
      - record: instance_layer:ioregime_dropped_bytes_per_core:rate1m
        expr: |
          instance_layer:ioregime_bytes_per_core:rate1m < <{ site.drop_ratio }> * instance_layer:ioregime_usual_bytes_per_core:rate1m
          and on (job, instance, layer, device) instance_layer_scope:ioregime_held_back:info
          and on (job, instance) instance:ioregime_limited:ratio_rate1m > 0.5

      # ---- The throughput of each batch job, because the bytes of a neighbour can hide its drop in the node's total.

      # The CPUs that a job loses to saturated storage. A limit on the node and lock contention are left out, because the
      # storage has no fault then, and a stall has alerts of its own.
      - record: instance_jobid:ioregime_lost_cpus:rate1m
        expr: sum without (regime) (rate(ioregime_batch_job_lost_cpu_seconds_total{regime=~"iops|bandwidth|metadata|network"}[1m]))

      # A job with an unknown allocation counts as one core. `last_over_time` bridges a failed scrape.
      - record: instance_jobid:ioregime_bytes_per_core:rate1m
        expr: |
          sum without (op) (rate(ioregime_batch_job_bytes_total[1m])) / last_over_time(ioregime_batch_job_allocated_cpus[1m])
          or sum without (op) (rate(ioregime_batch_job_bytes_total[1m]))

      - record: instance_jobid:ioregime_usual_bytes_per_core:rate1m
        expr: |
          last_over_time(instance_jobid:ioregime_usual_bytes_per_core:rate1m[10m])
            and last_over_time(instance_jobid:ioregime_dropped_bytes_per_core:rate1m[10m])
          or quantile_over_time(0.75, instance_jobid:ioregime_bytes_per_core:rate1m[10m])

      # The job must lose a quarter of a CPU to a disk. A job that reads less because it computes loses none.
      - record: instance_jobid:ioregime_dropped_bytes_per_core:rate1m
        expr: |
          instance_jobid:ioregime_bytes_per_core:rate1m < <{ site.drop_ratio }> * instance_jobid:ioregime_usual_bytes_per_core:rate1m
          and instance_jobid:ioregime_lost_cpus:rate1m > 0.25
          and on (job, instance) instance:ioregime_limit:info{kind="disk"}

      # ---- The page for a drop. For one cause, either this alert or IoregimeJobsLosingTime fires.

      - record: instance:ioregime_loss_paged:info
        expr: |
          group by (job, instance) (
            ALERTS{alertname="IoregimeJobsLosingTime", instance!=""}
            or instance_storage:ioregime_limit:info and on (fs, server) ALERTS{alertname="IoregimeJobsLosingTime", instance=""}
          )

      - record: instance:ioregime_dropped_bytes_per_core:rate1m
        expr: |
          (
            max without (layer, device) (instance_layer:ioregime_dropped_bytes_per_core:rate1m)
            or min without (scheduler, jobid) (instance_jobid:ioregime_dropped_bytes_per_core:rate1m)
          )
          unless on (job, instance) avg_over_time(instance:ioregime_ticket_only:bool[1m]) > 0.5
          unless on (job, instance) instance:ioregime_explained:info
          unless on (job, instance) instance:ioregime_loss_paged:info<{ site.format_exemptions("IoregimeThroughputPerCoreDropped") }>

      <{ macros::record_start("instance:ioregime_drop_start:timestamp_seconds", "instance:ioregime_dropped_bytes_per_core:rate1m") }>

      - alert: IoregimeThroughputPerCoreDropped
        expr: |
          <{ macros::select_lasting("IoregimeThroughputPerCoreDropped", "instance:ioregime_drop_start:timestamp_seconds", "instance:ioregime_dropped_bytes_per_core:rate1m") }>
          <{ macros::join_scope("IoregimeThroughputPerCoreDropped") }>
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $node := printf "job=%q, instance=%q" $labels.job $labels.instance }}
            {{- range printf "instance_layer:ioregime_usual_bytes_per_core:rate1m{%s} and topk(1, instance_layer:ioregime_dropped_bytes_per_core:rate1m{%[1]s})" $node | query }}
            {{- $labels.instance }} gets {{ humanize1024 $value }}B/s per core
            {{- with .Labels.device }} on {{ . }}{{ end }}, down from {{ humanize1024 .Value }}B/s, while its jobs wait for storage.
            {{- else }}
            {{- range printf "instance_jobid:ioregime_usual_bytes_per_core:rate1m{%s} and bottomk(1, instance_jobid:ioregime_dropped_bytes_per_core:rate1m{%[1]s})" $node | query -}}
            Job {{ .Labels.jobid }} on {{ $labels.instance }} gets {{ humanize1024 $value }}B/s per core,
            down from {{ humanize1024 .Value }}B/s, while it waits for storage.{{ end }}{{ end }}
          description: >-
            <{ macros::describe_node() }>
          <{ macros::add_node_links("IoregimeThroughputPerCoreDropped") }>

      # ---- The page for CPU time that jobs lose to saturated storage.

      # The mean number of tasks that wait for saturated storage.
      - record: instance:ioregime_waiting_tasks:rate1m
        expr: sum without (regime) (rate(ioregime_wait_seconds_total{regime=~"iops|bandwidth|metadata|network"}[1m])) > 0

      # The jobs that wait for their own load: the top consumer on a node, and any job that is the top consumer on a
      # Lustre server. If no consumer is named, it is the job that has most of the wait on a node that saturates itself.
      - record: instance_jobid:ioregime_top_consumer:info
        expr: |
          group by (job, instance, jobid) (
            label_join(
              topk by (job, instance) (1, last_over_time(ioregime_top_consumer_ratio{consumer_kind="job"}[1m])),
              "jobid", "", "consumer"
            )
            or rate(ioregime_batch_job_wait_seconds_total[1m]) > on (job, instance) group_left () (
              0.5 * instance:ioregime_waiting_tasks:rate1m
              and on (job, instance) instance:ioregime_limit:info{cause=~"own_load|link_full"}
              unless on (job, instance) last_over_time(ioregime_top_consumer_ratio[1m])
            )
          )

      - record: instance_jobid:ioregime_victim_lost_cpus:rate1m
        expr: |
          instance_jobid:ioregime_lost_cpus:rate1m > <{ site.lost_ratio }> * (
            last_over_time(ioregime_batch_job_allocated_cpus[1m]) or instance_jobid:ioregime_lost_cpus:rate1m * 0 + 1
          )
          unless on (job, instance, jobid) instance_jobid:ioregime_top_consumer:info
          unless on (jobid) (instance_jobid:ioregime_top_consumer:info and on (job, instance) instance_resource:ioregime_served:info)

      # A node without batch jobs loses one CPU for each waiting task, and at most its idle CPUs. The tasks of a server
      # wait on behalf of its clients, which report the loss themselves.
      - record: instance:ioregime_task_lost_cpus:rate1m
        expr: |
          (
            sum without (mode) (rate(ioregime_cpu_seconds_total{mode=~"idle|iowait"}[1m])) < instance:ioregime_waiting_tasks:rate1m
            or instance:ioregime_waiting_tasks:rate1m
          ) > <{ site.lost_ratio }> * last_over_time(ioregime_logical_cpus[1m])
          unless on (job, instance) last_over_time(ioregime_batch_jobs[1m]) > 0
          unless on (job, instance) (instance_resource:ioregime_served:info or ioregime_nfsd_threads > 0)

      - record: instance:ioregime_drop_paged:info
        expr: |
          <{ macros::select_same_storage("ALERTS{alertname='IoregimeThroughputPerCoreDropped'}") }>

      - record: instance:ioregime_lost_cpus:rate1m
        expr: |
          (sum without (scheduler, jobid) (instance_jobid:ioregime_victim_lost_cpus:rate1m) or instance:ioregime_task_lost_cpus:rate1m)
          and on (job, instance) avg_over_time(instance:ioregime_ticket_only:bool[1m]) <= 0.5
          unless on (job, instance) instance:ioregime_explained:info
          unless on (job, instance) instance:ioregime_drop_paged:info<{ site.format_exemptions("IoregimeJobsLosingTime") }>

      <{ macros::record_start("instance:ioregime_loss_start:timestamp_seconds", "instance:ioregime_lost_cpus:rate1m") }>

      # A drop that has not lasted long enough to page takes precedence too.
      - record: instance:ioregime_lasting_lost_cpus:rate1m
        expr: |
          <{ macros::select_lasting("IoregimeJobsLosingTime", "instance:ioregime_loss_start:timestamp_seconds", "instance:ioregime_lost_cpus:rate1m") }>
          unless on (job, instance) <{ macros::select_same_storage("instance:ioregime_drop_start:timestamp_seconds") }>

      # One alert for each Lustre file system and NFS server.
      - alert: IoregimeJobsLosingTime
        expr: |
          sum by (fs, server) (
            instance:ioregime_lasting_lost_cpus:rate1m * on (job, instance) group_left (fs, server) instance_storage:ioregime_limit:info
          )
        labels: {severity: critical, scope: shared}
        annotations:
          summary: >-
            Jobs on
            {{ range printf "count(instance:ioregime_lasting_lost_cpus:rate1m and on (job, instance) instance_storage:ioregime_limit:info{fs=%q, server=%q})" $labels.fs $labels.server | query }}{{ .Value }}{{ end }}
            node(s) lose {{ printf "%.1f" $value }} CPUs to the saturated
            {{ with $labels.fs }}file system {{ . }}{{ else }}NFS server {{ $labels.server }}{{ end }}.
          description: >-
            {{ range printf "instance:ioregime_limit:info and on (job, instance) topk(1, instance:ioregime_lasting_lost_cpus:rate1m and on (job, instance) instance_storage:ioregime_limit:info{fs=%q, server=%q})" $labels.fs $labels.server | query }}
            <{ macros::describe_verdict() }>{{ end }}
          <{ macros::add_file_system_links("IoregimeJobsLosingTime") }>

      # One alert for each node that its own disks or links limit.
      - alert: IoregimeJobsLosingTime
        expr: |
          instance:ioregime_lasting_lost_cpus:rate1m
          <{ macros::join_scope("IoregimeJobsLosingTime") }>
          unless on (job, instance) instance_storage:ioregime_limit:info
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ with printf "sort_desc(topk(3, instance_jobid:ioregime_victim_lost_cpus:rate1m{job=%q, instance=%q}))" $labels.job $labels.instance | query -}}
            Jobs on {{ $labels.instance }} lose {{ printf "%.1f" $value }} CPUs to saturated storage:
            {{- range $index, $victim := . }}{{ if $index }},{{ end }} job {{ .Labels.jobid }} loses {{ printf "%.1f" .Value }}
            {{- range printf "ioregime_batch_job_allocated_cpus{job=%q, instance=%q, jobid=%q}" $labels.job $labels.instance .Labels.jobid | query }} of {{ .Value }}{{ end }}{{ end }}.
            {{- else }}Tasks on {{ $labels.instance }} leave {{ printf "%.1f" $value }} CPUs idle while they wait for saturated storage.{{ end }}
          description: >-
            <{ macros::describe_node() }>
          <{ macros::add_node_links("IoregimeJobsLosingTime") }>
