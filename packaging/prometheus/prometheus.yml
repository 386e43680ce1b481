# A complete configuration. Use it as is, or copy its entries into yours. Paths are relative to this file.
rule_files:
  - ioregime.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: ioregime
    scrape_interval: 15s
    # With --web.config.file on the nodes:
    #scheme: https
    #tls_config: {ca_file: ca.pem}
    #basic_auth: {username: prometheus, password_file: ioregime.password}
    file_sd_configs:
      - files: [ioregime.targets.yml]
    relabel_configs:
      # Removes the port, so that alerts and dashboards show the Slurm node name, such as node17. Omit this rule if one
      # host runs several daemons.
      - source_labels: [__address__]
        regex: "([^:]+):10469"
        target_label: instance
