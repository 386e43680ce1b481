<% import "prometheus/macros.yml" as macros %>      # ---- Conditions: faults that give errors instead of slowness.

      # Only a server knows for certain that a target is full or that no server has mounted it.
      - record: resource_condition:ioregime_server_reported:info
        expr: |
          group by (fs, resource, condition) (
            <{ macros::add_fs_label("ioregime_condition{resource!='(other)'}") }>
            and on (job, instance) instance_resource:ioregime_served:info
          )

      # After a failover the partner serves the target. A stall in the same file system has paged for the same fault.
      - alert: IoregimeTargetMissing
        expr: |
          resource_condition:ioregime_server_reported:info{condition="target_missing"}
          unless on (resource) label_join(ioregime_lustre_server_recovery_status, "resource", "-", "fs", "target")
          unless on (resource) ioregime_condition{condition="target_inactive"}
          unless on (fs) resource:ioregime_long_stall:seconds
        for: <{ site.format_duration("IoregimeTargetMissing") }>
        labels: {severity: critical, scope: shared}
        annotations:
          summary: No server has served {{ $labels.resource }} for over <{ site.format_duration("IoregimeTargetMissing") }>.
          description: >-
            A job that accesses the target will block.
            {{- with printf "instance_resource:ioregime_served:info{resource=%q}" $labels.resource | query | sortByLabel "instance" }}
            In the last hour it was on:{{ range . }} {{ .Labels.instance }}{{ end }}.{{ end }}
            Next step: mount the target on its server or on the failover partner.
          <{ macros::add_file_system_links("IoregimeTargetMissing") }>

      - alert: IoregimeTargetFull
        expr: resource_condition:ioregime_server_reported:info{condition=~"target_full|inodes_full"}
        for: <{ site.format_duration("IoregimeTargetFull") }>
        labels: {severity: critical, scope: shared}
        annotations:
          summary: '{{ $labels.resource }} has no free {{ if eq $labels.condition "inodes_full" }}inodes{{ else }}space{{ end }}.'
          description: >-
            Jobs that write to the target can fail with ENOSPC.
            {{- range printf "resource_unit:ioregime_used:ratio{resource=%q}" $labels.resource | query | sortByLabel "unit" }}
            Used {{ .Labels.unit }}: {{ humanizePercentage .Value }}.{{ end }}
            {{- range printf "topk(1, sum by (jobid) (rate(ioregime_lustre_job_bytes_total{fs=%q, op='write', jobid!='(other)'}[1h])) > 0)" $labels.fs | query }}
            Top writer of the last hour: job {{ .Labels.jobid }}.{{ end }}
            Next step: delete files, or move them to other targets with `lfs migrate`.
          <{ macros::add_file_system_links("IoregimeTargetFull") }>

      # The maximum joins the series of two servers after a failover, so the forecast continues.
      - record: resource_unit:ioregime_used:ratio
        expr: |
          max by (fs, resource, unit) (
            label_join(
              label_replace(1 - ioregime_lustre_server_available_bytes / (ioregime_lustre_server_size_bytes > 0), "unit", "bytes", "", "")
              or label_replace(1 - ioregime_lustre_server_free_inodes / (ioregime_lustre_server_inodes > 0), "unit", "inodes", "", ""),
              "resource", "-", "fs", "target"
            )
          )

      # A linear forecast from the last six hours. Below 60%, one large job would give a forecast that the job's end
      # disproves.
      - record: resource_unit:ioregime_until_full:seconds
        expr: (1 - (resource_unit:ioregime_used:ratio > 0.6)) / (deriv(resource_unit:ioregime_used:ratio[6h]) > 0)

      # The daemon reports a target as nearly full from 90%.
      - alert: IoregimeTargetFilling
        expr: |
          resource_unit:ioregime_used:ratio
          and (resource_unit:ioregime_until_full:seconds < <{ site.forecast.as_secs() }> or resource_unit:ioregime_used:ratio >= 0.9)
          unless on (resource) ALERTS{alertname="IoregimeTargetFull"}
        for: <{ site.format_duration("IoregimeTargetFilling") }>
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.resource }} has used {{ humanizePercentage $value }} of its {{ $labels.unit }}
            {{- range printf "resource_unit:ioregime_until_full:seconds{resource=%q, unit=%q} < 30 * 86400" $labels.resource $labels.unit | query }}, and will be full in {{ printf "%.0f" .Value | humanizeDuration }}{{ end }}.
          description: >-
            Jobs that write to a full target fail with ENOSPC.
            Next step: delete files, or move them to other targets with `lfs migrate`.
          <{ macros::add_file_system_links("IoregimeTargetFilling") }>

      # The daemon reports an eviction for 5 minutes.
      - alert: IoregimeEviction
        expr: |
          count by (fs) (
            group by (job, instance, fs) (
              <{ macros::add_fs_label("ioregime_condition{condition='eviction', resource!='(other)'}") }>
            )<{ site.format_exemptions("IoregimeEviction") }>
          )
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} node(s) report that {{ $labels.fs }} has evicted a client.'
          description: >-
            An evicted client loses its cached writes, and its jobs get I/O errors. Reports:
            {{- range printf "topk(5, label_replace(ioregime_condition{condition='eviction'}, 'fs', '$1', 'resource', '(.+)-(OST|MDT)[0-9a-f]+') and on (fs) label_replace(vector(1), 'fs', %q, '', ''))" $labels.fs | query | sortByLabel "instance" }}
            {{ .Labels.instance }} ({{ .Labels.resource }}){{ end }}.
            Next step: read the reason in dmesg on the server, check the client's network, and rerun its failed jobs.
          <{ macros::add_file_system_links("IoregimeEviction") }>

      # The conditions that have no alert of their own. An administrator causes `target_inactive`, so it has no alert.
      - alert: IoregimeConditionPersists
        expr: |
          count by (condition, resource) (
            ioregime_condition{condition=~"pool_degraded|array_degraded|mdt_waiting|target_imbalanced|target_full|lnet_[a-z_]+"}
            unless on (resource) ALERTS{alertname="IoregimeTargetFull"}<{ site.format_exemptions("IoregimeConditionPersists") }>
          )
        for: <{ site.format_duration("IoregimeConditionPersists") }>
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} node(s) report the condition {{ $labels.condition }} for {{ $labels.resource }}.'
          description: >-
            Affected nodes include:
            {{- range printf "topk(5, ioregime_condition{condition=%q, resource=%q})" $labels.condition $labels.resource | query | sortByLabel "instance" }}
            {{ .Labels.instance }}{{ end }}.
            Next step: {{ $condition := $labels.condition }}
            {{- if eq $condition "pool_degraded" }}replace the device that `zpool status` lists as failed.
            {{- else if eq $condition "array_degraded" }}replace the member that /proc/mdstat lists as failed.
            {{- else if eq $condition "mdt_waiting" }}start the MDTs that `ioregime status` names on the server.
            {{- else if eq $condition "target_imbalanced" }}move files to other targets with `lfs migrate`.
            {{- else if eq $condition "target_full" }}check with `lfs df` whether the target is full, and free space on it.
            {{- else if eq $condition "lnet_router_down" }}check the router, and test it with `lctl ping`.
            {{- else }}check the link and the peers of the node with `lnetctl net show -v` and `lnetctl peer show -v`.{{ end }}
          <{ macros::add_links("IoregimeConditionPersists", "ioregime-fleet") }>
