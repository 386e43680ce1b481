<% import "prometheus/macros.yml" as macros %>      # ---- The verdicts of the nodes, in the forms that the alerts need.

      - record: instance:ioregime_limited:ratio_rate1m
        expr: |
          sum without (regime) (
            rate(ioregime_regime_seconds_total{regime=~"iops|bandwidth|network|client|metadata|contention|stalled"}[1m])
          )

      # The last saturated or stalled verdict of the last minute, so that one healthy sample leaves no notification
      # without a diagnosis.
      - record: instance:ioregime_limit:info
        expr: |
          topk by (job, instance) (
            1,
            ioregime_regime_info{regime=~"iops|bandwidth|network|client|metadata|contention|stalled"}
            or on (job, instance) instance:ioregime_limit:info and on (job, instance) instance:ioregime_limited:ratio_rate1m > 0
          )

      # The Lustre file system or the NFS server that limits a node.
      - record: instance_storage:ioregime_limit:info
        expr: |
          group by (job, instance, fs) (
            <{ macros::add_fs_label("instance:ioregime_limit:info{kind=~'ost|mdt'}") }>
          )
          or group by (job, instance, server) (instance:ioregime_limit:info{kind="nfs"})

      # 1 for a saturation that must not page. A tentative one may rest on an assumed latency, and maintenance ends by
      # itself.
      - record: instance:ioregime_ticket_only:bool
        expr: |
          max by (job, instance) (
            instance:ioregime_limit:info{confidence="tentative", regime!="stalled"}
            or instance:ioregime_limit:info{cause="maintenance"}
            or instance:ioregime_limit:info * 0
          )

      # The targets of each Lustre server in the last hour, because a server that is down exports no list of its targets.
      - record: instance_resource:ioregime_served:info
        expr: |
          group by (job, instance, resource) (
            label_join(last_over_time(ioregime_lustre_server_recovery_status[1h]), "resource", "-", "fs", "target")
          )

      # The top consumers on the server of each target.
      - record: resource:ioregime_server_top_consumer:ratio
        expr: |
          max by (resource, consumer_kind, consumer) (
            instance_resource:ioregime_served:info * on (job, instance) group_left (consumer_kind, consumer) (
              topk by (job, instance) (1, last_over_time(ioregime_top_consumer_ratio{consumer_kind="job"}[1m]))
              or on (job, instance) topk by (job, instance) (1, last_over_time(ioregime_top_consumer_ratio[1m]))
            )
          )

      # The targets whose server is slowed by a check, a scrub or a rebuild.
      - record: resource:ioregime_maintenance:info
        expr: |
          group by (resource) (
            instance_resource:ioregime_served:info
            and on (job, instance) last_over_time(instance:ioregime_limit:info{cause="maintenance"}[2m])
          )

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
