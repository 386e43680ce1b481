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
