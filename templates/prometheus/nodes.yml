<% import "prometheus/macros.yml" as macros %>      # ---- Warnings about saturated nodes.

      - record: instance:ioregime_saturated:ratio_rate2m
        expr: sum without (regime) (rate(ioregime_regime_seconds_total{regime=~"iops|bandwidth|network|client|metadata|contention"}[2m]))

      - record: instance:ioregime_unpaged_saturated:ratio_rate2m
        expr: |
          instance:ioregime_saturated:ratio_rate2m > 0.5
          unless on (job, instance) instance:ioregime_explained:info
          unless on (job, instance) instance:ioregime_loss_paged:info

      - record: instance:ioregime_below_floor_bytes_per_core:rate1m
        expr: |
          instance:ioregime_bytes_per_core:rate1m < ioregime_floor_per_core_bytes_per_second
          and instance:ioregime_unpaged_saturated:ratio_rate2m
          and on (job, instance) instance_layer_scope:ioregime_held_back:info

      <{ macros::record_start("instance:ioregime_below_floor_start:timestamp_seconds", "instance:ioregime_below_floor_bytes_per_core:rate1m") }>

      - alert: IoregimeBelowFloorPerCore
        expr: |
          <{ macros::select_lasting("IoregimeBelowFloorPerCore", "instance:ioregime_below_floor_start:timestamp_seconds", "instance:ioregime_below_floor_bytes_per_core:rate1m") }><{ site.format_exemptions("IoregimeBelowFloorPerCore") }>
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} is saturated at {{ humanize1024 $value }}B/s per core, below its floor (throughput target) of
            {{ range printf "max(ioregime_floor_per_core_bytes_per_second{instance=%q})" $labels.instance | query }}{{ humanize1024 .Value }}{{ end }}B/s.
          description: >-
            <{ macros::describe_node() }>
          <{ macros::add_node_links("IoregimeBelowFloorPerCore") }>

      <{ macros::record_start("instance:ioregime_saturation_start:timestamp_seconds", "instance:ioregime_unpaged_saturated:ratio_rate2m") }>

      - alert: IoregimeSaturated
        expr: |
          <{ macros::select_lasting("IoregimeSaturated", "instance:ioregime_saturation_start:timestamp_seconds", "instance:ioregime_unpaged_saturated:ratio_rate2m") }><{ site.format_exemptions("IoregimeSaturated") }>
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} has been saturated for over <{ site.format_duration("IoregimeSaturated") }>, recently {{ humanizePercentage $value }} of the time.
          description: >-
            <{ macros::describe_node() }>
          <{ macros::add_node_links("IoregimeSaturated") }>

      # ---- Warnings about the setup of the nodes.

      - alert: IoregimeImportLost
        expr: |
          count by (fs) (
            group by (job, instance, fs) (
              ioregime_lustre_import_lost
              unless on (resource) resource:ioregime_stall_start:timestamp_seconds
              unless on (server) server:ioregime_stalled:targets
              unless on (job, instance, fs) instance_fs:ioregime_cut_off:servers
              unless on (resource) ALERTS{alertname="IoregimeTargetMissing"}
            )<{ site.format_exemptions("IoregimeImportLost") }>
          )
        for: <{ site.format_duration("IoregimeImportLost") }>
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} client(s) of {{ $labels.fs }} have lost the connection to a target.'
          description: >-
            A job that accesses the target will block.
            {{- range printf "topk(5, ioregime_lustre_import_lost{fs=%q})" $labels.fs | query | sortByLabel "instance" }}
            {{ .Labels.instance }}: {{ .Labels.resource }}.{{ end }}
            Next step: test the path to the server with `lctl ping`, and read dmesg on a client.
          <{ macros::add_file_system_links("IoregimeImportLost") }>

      - alert: IoregimeTuningDrift
        expr: |
          count by (parameter) (
            ioregime_audit_mismatches > 0<{ site.format_exemptions("IoregimeTuningDrift") }>
          )
        for: <{ site.format_duration("IoregimeTuningDrift") }>
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.parameter }} differs from the profile on {{ $value }} node(s).'
          description: >-
            Run `ioregime audit` on a node to see the command that sets the parameter. Affected nodes include:
            {{- range printf "topk(5, ioregime_audit_mismatches{parameter=%q} > 0)" $labels.parameter | query | sortByLabel "instance" }}
            {{ .Labels.instance }}{{ end }}.
          <{ macros::add_links("IoregimeTuningDrift", "ioregime-fleet") }>

      - alert: IoregimeBlind
        expr: |
          (count without (source) (ioregime_source_up == 0) or sum without (regime) (ioregime_regime{regime="unknown"} == 1) * 0)<{ site.format_exemptions("IoregimeBlind") }>
        for: <{ site.format_duration("IoregimeBlind") }>
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }}
            {{ if $value }}cannot read {{ $value }} source(s){{ else }}has no verdict, though no source has failed{{ end }},
            so saturation or a stall on the node may not fire an alert.
          description: >-
            {{ if $value }}Unreadable sources:
            {{- range printf "ioregime_source_up{job=%q, instance=%q} == 0" $labels.job $labels.instance | query | sortByLabel "source" }}
            {{ .Labels.source }}{{ end }}. Next step: run `ioregime check` on the node to see the fix.
            {{- else }}The regime is unknown
            {{- range printf "ioregime_regime_info{job=%q, instance=%q, regime='unknown'}" $labels.job $labels.instance | query }} with the cause {{ .Labels.cause }}{{ end }}.
            Next step: run `ioregime status` on the node to see what it cannot measure.{{ end }}
          <{ macros::add_node_links("IoregimeBlind") }>

      # A scrape job that is not named `ioregime` is identified by having scraped ioregime_build_info in the last hour.
      - record: instance:ioregime_up:bool
        expr: up and on (job) (up{job="ioregime"} or last_over_time(ioregime_build_info[1h]))

      - alert: IoregimeAbsent
        expr: |
          instance:ioregime_up:bool == 0
          unless on (job, instance) instance:ioregime_explained:info<{ site.format_exemptions("IoregimeAbsent") }>
        for: <{ site.format_duration("IoregimeAbsent") }>
        labels: {severity: warning}
        annotations:
          summary: 'Prometheus has not reached ioregime on {{ $labels.instance }} for over <{ site.format_duration("IoregimeAbsent") }>.'
          description: 'Next step: read the scrape error at {{ $externalURL }}/targets, and run `systemctl status ioregime` on the node.'
          <{ macros::add_node_links("IoregimeAbsent") }>

      # The names of the scrape targets, with and without their domain.
      - record: node:ioregime_scraped:info
        expr: |
          group by (node) (label_replace(instance:ioregime_up:bool, "node", "$1", "instance", "([^:]+).*"))
          or group by (node) (label_replace(instance:ioregime_up:bool, "node", "$1", "instance", "([^:.]+).*"))

      # The number of nodes in the setting `nodes` that are no scrape target. The description looks up the first few names.
      - alert: IoregimeNotScraped
        expr: |
          <{ site.expected_nodes.len() }> - (count(node:ioregime_scraped:info{node=~"<{ site.format_node_pattern() }>"}) or vector(0)) > 0
        for: <{ site.format_duration("IoregimeNotScraped") }>
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} listed node(s) are not among the scrape targets, so no alert can fire for them.'
          description: >-
            {{ $names := "" }}
            {{- range args<% for name in site.expected_nodes %> "<{ name }>"<% endfor %> }}
            {{- if lt (len $names) 200 }}{{ if not (printf "node:ioregime_scraped:info{node=%q}" . | query) }}
            {{- $names = printf "%s %s" $names . }}{{ end }}{{ end }}{{ end -}}
            They include:{{ $names }}.
            Next step: add them to the targets of Prometheus, or remove them from `nodes` in the settings of the rules.
          <{ macros::add_links("IoregimeNotScraped", "ioregime-fleet") }>

      - alert: IoregimeScrapedTooSeldom
        expr: count by (job) (ioregime_build_info unless on (job, instance) rate(ioregime_regime_seconds_total{regime="idle"}[1m]))
        for: <{ site.format_duration("IoregimeScrapedTooSeldom") }>
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} node(s) of job {{ $labels.job }} are scraped less than twice a minute.'
          description: Throughput drops cannot be detected on these nodes. Set scrape_interval to 15s.
          <{ macros::add_links("IoregimeScrapedTooSeldom", "ioregime-fleet") }>

      - alert: IoregimeReloadFailed
        expr: |
          ioregime_config_last_reload_successful == 0<{ site.format_exemptions("IoregimeReloadFailed") }>
        for: <{ site.format_duration("IoregimeReloadFailed") }>
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has failed to reload its configuration for over <{ site.format_duration("IoregimeReloadFailed") }>, and uses the previous configuration.'
          description: Run `ioregime check` on the node to see the error, and fix the file before the next restart.
          <{ macros::add_node_links("IoregimeReloadFailed") }>
