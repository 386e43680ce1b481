<% import "prometheus/macros.yml" as macros %>      # ---- Stalls of shared storage. Each fault fires one alert, for the largest component that explains the fault.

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

      # The durations of the stalls that have lasted longer than a failover.
      - record: resource:ioregime_long_stall:seconds
        expr: |
          time() - (
            resource:ioregime_stall_start:timestamp_seconds == resource:ioregime_stall_start:timestamp_seconds offset <{ site.format_duration("IoregimeTargetStalled") }>
          )

      # The faults of a node that stall its storage, and that have alerts of their own.
      - record: instance_condition:ioregime_blocking:info
        expr: ioregime_condition{condition=~"pool_suspended|health_check_failed"}

      # Excludes a file system while more than half of its clients are cut off, because the stalls that the remaining
      # clients report are part of the same network fault. Excludes a target whose server has a blocking condition,
      # unless the stall has paged first.
      - record: resource:ioregime_blamed:seconds
        expr: |
          resource:ioregime_long_stall:seconds
          unless on (fs) count by (fs) (instance_fs:ioregime_cut_off:servers) > fs:ioregime_mounted:nodes / 2
          unless on (resource) (
            instance_resource:ioregime_served:info
            and on (job, instance) instance_condition:ioregime_blocking:info
            unless on (resource) resource:ioregime_blamed:seconds
          )

      - record: server:ioregime_stalled:targets
        expr: count by (server) (resource:ioregime_stall_start:timestamp_seconds{server!=""})

      # The targets of a server stall and recover at different times. The alert therefore also fires if one stall is
      # long and a second target was stalled during that time, unless IoregimeTargetStalled is already firing for
      # the server.
      - alert: IoregimeServerStalled
        expr: |
          server:ioregime_stalled:targets and on (server) (
            count by (server) (resource:ioregime_blamed:seconds) > 1
            or max_over_time(server:ioregime_stalled:targets[<{ site.format_duration("IoregimeTargetStalled") }>]) > 1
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
            {{ $targets := printf "resource:ioregime_stall_start:timestamp_seconds{server=%q}" $labels.server }}Stalled targets:
            {{- range query $targets | sortByLabel "resource" }}
            {{ .Labels.resource }}{{ end }}.{{ " " }}
            <{ macros::describe_clients() }>
            <{ macros::describe_server("check the server, and fail over its targets if it is down.") }>
          <{ macros::add_links("IoregimeServerStalled", "ioregime-fleet") }>

      - alert: IoregimeTargetStalled
        expr: resource:ioregime_blamed:seconds unless on (server) ALERTS{alertname="IoregimeServerStalled"}
        labels: {severity: critical, scope: shared}
        annotations:
          summary: >-
            {{ $labels.resource }} on server {{ $labels.server }} has not responded to
            {{ range printf "sum(resource_server:ioregime_unanswered:nodes{resource=%q, kind!='nfs'} or resource_server:ioregime_unanswered:nodes{resource=%[1]q, server=%q})" $labels.resource $labels.server | query }}{{ .Value }}{{ end }}
            node(s) for {{ humanizeDuration $value }}.
          description: >-
            {{ $targets := printf "resource:ioregime_stall_start:timestamp_seconds{resource=%q}" $labels.resource }}
            <{ macros::describe_clients() }>
            <{ macros::describe_server("check whether the server is up, and check the disks of the target.") }>
          <{ macros::add_file_system_links("IoregimeTargetStalled") }>

      - alert: IoregimeFileSystemStalled
        expr: count by (fs) (instance_fs:ioregime_cut_off:servers)
        for: <{ site.format_duration("IoregimeFileSystemStalled") }>
        labels: {severity: critical, scope: shared}
        annotations:
          summary: >-
            {{ $value }} of
            {{ range printf "fs:ioregime_mounted:nodes{fs=%q}" $labels.fs | query }}{{ .Value }}{{ end }}
            clients of {{ $labels.fs }} get no response from three or more of its servers.
          description: >-
            The regime is stalled with the cause no_response. Affected clients include:
            {{- range printf "topk(5, instance_fs:ioregime_cut_off:servers{fs=%q})" $labels.fs | query | sortByLabel "instance" }}
            {{ .Labels.instance }}{{ end }}.
            Next step: check the network between the clients and the servers.
          <{ macros::add_file_system_links("IoregimeFileSystemStalled") }>

      # ---- Conditions that block the I/O of a node. They do not page if a stalled target of the node has paged first.

      - alert: IoregimePoolSuspended
        expr: |
          instance_condition:ioregime_blocking:info{condition="pool_suspended"}
          unless on (job, instance) (instance_resource:ioregime_served:info and on (resource) resource:ioregime_blamed:seconds)
        for: <{ site.format_duration("IoregimePoolSuspended") }>
        labels: {severity: critical, scope: node}
        annotations:
          summary: The ZFS pool {{ $labels.resource }} on {{ $labels.instance }} is suspended, and blocks all I/O.
          description: >-
            The regime is stalled with the cause pool_suspended.
            {{- with printf "instance_resource:ioregime_served:info{job=%q, instance=%q}" $labels.job $labels.instance | query | sortByLabel "resource" }}
            The node serves:{{ range . }} {{ .Labels.resource }}{{ end }}.{{ end }}
            Next step: restore the devices that `zpool status` lists as failed, and then run `zpool clear`.
            If the pool has multihost=on, first make sure that no other server has imported it.
          <{ macros::add_node_links("IoregimePoolSuspended") }>

      - alert: IoregimeHealthCheckFailed
        expr: |
          instance_condition:ioregime_blocking:info{condition="health_check_failed"}
          unless on (job, instance) (instance_resource:ioregime_served:info and on (resource) resource:ioregime_blamed:seconds)
          unless on (job, instance) instance_condition:ioregime_blocking:info{condition="pool_suspended"}<{ site.format_exemptions("IoregimeHealthCheckFailed") }>
        for: <{ site.format_duration("IoregimeHealthCheckFailed") }>
        labels: {severity: critical, scope: node}
        annotations:
          summary: The health check of Lustre on {{ $labels.instance }} has failed for over <{ site.format_duration("IoregimeHealthCheckFailed") }>.
          description: >-
            {{ with printf "instance_resource:ioregime_served:info{job=%q, instance=%q}" $labels.job $labels.instance | query | sortByLabel "resource" -}}
            The node serves:{{ range . }} {{ .Labels.resource }}{{ end }}. {{ end -}}
            Next step: look in dmesg for an LBUG or a read-only target. After an LBUG, fail over a server or drain a
            client, and then reboot it.
          <{ macros::add_node_links("IoregimeHealthCheckFailed") }>

      # ---- Slow targets.

      # The number of nodes that report a target as saturated, with a multiple of the latency of the fleet's median
      # target. `contention` is excluded, because the jobs' access pattern causes it and the target has no fault.
      - record: resource:ioregime_slow:nodes
        expr: |
          count by (kind, fs, resource, server) (
            ioregime_resource_info{kind=~"ost|mdt", regime=~"iops|bandwidth|metadata"}
            * on (job, instance, kind, resource) group_left () ioregime_resource_latency_seconds{kind=~"ost|mdt"}
            > on (fs, kind) group_left () <{ site.slow_ratio }> * quantile by (fs, kind) (0.5, ioregime_lustre_median_latency_seconds)
          )

      # Slow targets on more than two servers indicate high load instead of a fault. A target that is slow for a single
      # node may also be caused by load, and maintenance ends by itself, so the next rule only warns about those.
      - alert: IoregimeTargetSlow
        expr: |
          resource:ioregime_slow:nodes > 1
          unless on (resource) resource:ioregime_maintenance:info
          unless on (fs) count by (fs) (group by (fs, server) (resource:ioregime_slow:nodes)) > 2
        for: <{ site.format_duration("IoregimeTargetSlow") }>
        labels: {severity: critical, scope: shared}
        annotations: &slow_target
          summary: >-
            {{ $labels.resource }} on server {{ $labels.server }} has a latency of
            {{ range printf "quantile(0.5, ioregime_resource_latency_seconds{kind=%q, resource=%q})" $labels.kind $labels.resource | query }}{{ humanizeDuration .Value }}{{ end }}
            for {{ $value }} node(s); the median target has
            {{ range printf "quantile(0.5, ioregime_lustre_median_latency_seconds{kind=%q, fs=%q})" $labels.kind $labels.fs | query }}{{ humanizeDuration .Value }}{{ end }}.
          description: >-
            {{ $targets := printf "resource:ioregime_slow:nodes{resource=%q}" $labels.resource }}
            <{ macros::describe_clients() }>
            <{ macros::describe_server("look on the server for a slow disk or a job that overloads the target.") }>
          <{ macros::add_file_system_links("IoregimeTargetSlow") }>

      - alert: IoregimeTargetSlow
        expr: |
          (resource:ioregime_slow:nodes == 1 or resource:ioregime_slow:nodes and on (resource) resource:ioregime_maintenance:info)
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

      # The nodes that use or serve a target that has paged or is slowed by maintenance.
      - record: instance:ioregime_explained:info
        expr: |
          group by (job, instance) (
            (last_over_time(ioregime_resource_info{kind=~"ost|mdt"}[1m]) or instance_resource:ioregime_served:info)
              and on (resource) (resource:ioregime_paged:info or resource:ioregime_maintenance:info)
            or last_over_time(ioregime_resource_info{kind="nfs"}[1m]) and on (resource, server) resource:ioregime_paged:info
            or instance_fs:ioregime_cut_off:servers
              and on (fs) ALERTS{alertname="IoregimeFileSystemStalled", alertstate="firing"}
            or instance_condition:ioregime_blocking:info{condition="pool_suspended"}
          )

      # A canary can block before the stall of its target is detected, so this rule includes a stall from its start
      # instead of from its page.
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
            unless on (job, instance) instance_condition:ioregime_blocking:info{condition="pool_suspended"}
          )
          unless canary:ioregime_explained:info
        for: <{ site.format_duration("IoregimeCanaryStalled") }>
        labels: {severity: critical, scope: shared}
        annotations:
          summary: Canary {{ $labels.canary }} has been blocked for over <{ site.format_duration("IoregimeCanaryStalled") }>, currently on {{ $value }} node(s).
          description: >-
            The regime is stalled with the cause no_response, and no stalled target explains it. Affected nodes include:
            {{- range printf "topk(5, ioregime_resource_info{regime='stalled', kind='canary', resource=%q})" $labels.canary | query | sortByLabel "instance" }}
            {{ .Labels.instance }}{{ end }}.
            Next step: check the storage that the canary probes.
          <{ macros::add_links("IoregimeCanaryStalled", "ioregime-fleet") }>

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
          unless on (job, instance) instance_condition:ioregime_blocking:info{condition="pool_suspended"}<{ site.format_exemptions("IoregimeNodeStalled") }>
        for: <{ site.format_duration("IoregimeNodeStalled") }>
        labels: {severity: critical, scope: node}
        annotations:
          summary: >-
            {{ $labels.instance }} has been stalled for over <{ site.format_duration("IoregimeNodeStalled") }> on {{ $value }} resource(s) of its own:
            {{- range printf "instance_resource:ioregime_own_stall:info{job=%q, instance=%q}" $labels.job $labels.instance | query | sortByLabel "resource" }}
            {{ .Labels.resource }}{{ end }}.
          description: >-
            <{ macros::describe_node() }>
          <{ macros::add_node_links("IoregimeNodeStalled") }>
