<#- The text that several rules share. Each body is indented for the position at which it is inserted. -#>

<#- The links of the alert `name`. `dashboard` is the UID of a dashboard, with its query string. -#>
<% macro add_links(name, dashboard) -%>
          dashboard_url: >-
            <{ site.get_grafana_url() }>/d/<{ dashboard }>
          runbook_url: >-
            <{ site.format_runbook_url(name) }>
<%- endmacro %>

<% macro add_node_links(name) -%>
          <{ add_links(name, "ioregime-node?var-instance={{ urlquery $labels.instance }}") }>
<%- endmacro %>

<#- NFS has no `fs` label, and no dashboard of its own. -#>
<% macro add_file_system_links(name) -%>
          <{ add_links(name, "{{ with $labels.fs }}ioregime-file-system?var-fs={{ urlquery . }}{{ else }}ioregime-fleet{{ end }}") }>
<%- endmacro %>

<#- Records the time since which the recorded series `condition` has existed. With `select_lasting` it replaces `for`,
because Prometheus expands the annotations of pending alerts too, which takes seconds on a thousand nodes. -#>
<% macro record_start(start, condition) -%>
      - record: <{ start }>
        expr: (<{ start }> and <{ condition }>) or <{ condition }> * 0 + time()
<%- endmacro %>

<% macro select_lasting(name, start, condition) -%>
          (<{ condition }> and <{ start }> == <{ start }> offset <{ site.format_duration(name) }>)
<%- endmacro %>

<#- Adds the label `scope` to the alert `name` of a node. Alertmanager uses it to group all nodes that shared storage
affects into one page. The label is latched, because Prometheus treats an alert with different labels as a new alert. -#>
<% macro join_scope(name) -%>
          * on (job, instance) group_left (scope) (
            group by (job, instance, scope) (ALERTS{alertname="<{ name }>"})
            or on (job, instance) group by (job, instance, scope) (instance_layer_scope:ioregime_held_back:info{scope="shared"})
            or on (job, instance) group by (job, instance, scope) (instance_layer_scope:ioregime_held_back:info)
            or on (job, instance) group by (job, instance, scope) (instance:ioregime_limit:info)
          )
<%- endmacro %>

<#- Selects the `nodes`, and the other nodes that the same Lustre file system or NFS server limits. -#>
<% macro select_same_storage(nodes) -%>
          group by (job, instance) (
            <{ nodes }>
            or instance_storage:ioregime_limit:info and on (fs, server) (
              instance_storage:ioregime_limit:info and on (job, instance) <{ nodes }>
            )
          )
<%- endmacro %>

<#- Sets the label `fs` from the name of the Lustre target in the label `resource` of `series`. -#>
<% macro add_fs_label(series) -%>
          label_replace(<{ series }>, "fs", "$1", "resource", "(.+)-(OST|MDT)[0-9a-f]+")
<%- endmacro %>

<#- Describes the current element of a `range` over `instance:ioregime_limit:info`: the regime, the cause, the resource,
its figures, the top consumers and the next step. -#>
<% macro describe_verdict() -%>
            {{- $verdict := .Labels }}
            {{- $resource := printf "job=%q, instance=%q, kind=%q, resource=%q" $verdict.job $verdict.instance $verdict.kind $verdict.resource }}
            {{- $verdict.instance }} reports the regime {{ $verdict.regime }} with the cause {{ $verdict.cause }}
            on {{ $verdict.kind }} {{ $verdict.resource }}{{ with $verdict.server }} of server {{ . }}{{ end }}
            {{- if eq $verdict.confidence "tentative" }} (tentative){{ end }}.
            {{- range printf "last_over_time(ioregime_resource_latency_seconds{%s}[1m])" $resource | query }}
            Latency: {{ humanizeDuration .Value }}
            {{- range printf "last_over_time(ioregime_resource_unloaded_latency_seconds{%s}[1m])" $resource | query }}, against {{ humanizeDuration .Value }} without load{{ end }}.{{ end }}
            {{- range printf "last_over_time(ioregime_resource_bytes_per_second{%s}[1m]) > 0" $resource | query }}
            Throughput: {{ humanize1024 .Value }}B/s
            {{- range printf "last_over_time(ioregime_resource_operations_per_second{%s}[1m])" $resource | query }} in {{ humanize .Value }} requests/s{{ end }}.{{ end }}
            {{- range printf "sort_desc(last_over_time(ioregime_top_consumer_ratio{%s}[1m]))" $resource | query }}
            Top consumer: <{ describe_consumer() }>{{ end }}
            {{- if eq $verdict.kind "ost" "mdt" }}
            {{- range printf "topk(2, resource:ioregime_server_top_consumer:ratio{resource=%q})" $verdict.resource | query }}
            Top consumer on its server: <{ describe_consumer() }>{{ end }}{{ end }}
            Next step: <{ describe_next_step() }>
<%- endmacro %>

<% macro describe_consumer() -%>
            {{ .Labels.consumer_kind }} {{ .Labels.consumer }}, with {{ humanizePercentage .Value }} of the load.
<%- endmacro %>

<#- The action for `$verdict`. `ioregime status` on the node has a more specific one. -#>
<% macro describe_next_step() -%>
            {{ $cause := $verdict.cause }}
            {{- if eq $cause "own_load" }}suspend or throttle the work that causes most of the load, or run fewer jobs on this storage at once.
            {{- else if eq $cause "external_load" }}other nodes or a degraded server slow this storage. Throttle the top consumer if one is named, and otherwise check the server and the network.
            {{- else if eq $cause "slow_device" }}the jobs are not the cause. Check the device with dmesg and smartctl, and check its cable and controller.
            {{- else if eq $cause "maintenance" }}wait for the check, scrub or rebuild to end. A check or a scrub may be slowed down in favour of the jobs.
            {{- else if eq $cause "server_threads" }}raise the number of service threads if the server has spare CPU time, and otherwise throttle the busiest jobs.
            {{- else if eq $cause "link_full" }}transfer less data through this link, with smaller buffers, less read-ahead or fewer jobs.
            {{- else if eq $cause "rpc_slots" "dirty_limit" "cgroup_limit" }}a limit on this node binds. `ioregime status` there names the setting to raise.
            {{- else if eq $cause "grant" }}check with `lfs df` whether the OST is nearly full.
            {{- else if eq $cause "lock_contention" }}give each node of the job its own file, or its own stripe-aligned range.
            {{- else if eq $cause "recovery" }}wait for the recovery to end, and check the clients or MDTs that have not reconnected.
            {{- else if eq $cause "pool_suspended" }}restore the devices that `zpool status` lists as failed, and then run `zpool clear`.
            {{- else if $verdict.server }}check whether the server is down or waits for a disk, and check the network path to it.
            {{- else }}check dmesg for I/O errors and hung tasks, and check the controller and multipath.{{ end }}
<%- endmacro %>

<#- Describes the verdict of the node of an alert. -#>
<% macro describe_node() -%>
            {{ range printf "instance:ioregime_limit:info{job=%q, instance=%q}" $labels.job $labels.instance | query }}
            <{ describe_verdict() }>
            {{- else }}Next step: run `ioregime status` on the node to see the limiting resource.{{ end }}
<%- endmacro %>

<#- Describes the server of the targets that the query `$targets` selects. `next_step` applies if it has no verdict. -#>
<% macro describe_server(next_step) -%>
            {{- $servers := printf "(instance_resource:ioregime_served:info and on (resource) %s)" $targets }}
            {{- range printf "up == 0 and on (job, instance) %s" $servers | query }}
            Prometheus cannot reach the server {{ .Labels.instance }}.{{ end }}
            {{ range printf "topk(1, instance:ioregime_limit:info and on (job, instance) %s)" $servers | query }}
            <{ describe_verdict() }>
            {{- else }}Next step: <{ next_step }>{{ end }}
<%- endmacro %>

<#- Names the regime and the cause that most clients report for the resources that the query `$targets` selects. -#>
<% macro describe_clients() -%>
            {{- range printf "topk(1, count by (regime, cause) (ioregime_resource_cause * on (job, instance, kind, resource) group_left (regime) (ioregime_resource_info and on (resource) %s)))" $targets | query -}}
            The clients report the regime {{ .Labels.regime }} with the cause {{ .Labels.cause }}.
            {{- else }}Most clients have lost their connection.{{ end }}
<%- endmacro %>
