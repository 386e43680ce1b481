# Copy to /etc/grafana/provisioning/datasources/ioregime.yml, unless Grafana already has a Prometheus data source.
apiVersion: 1
datasources:
  - name: Prometheus for ioregime
    uid: ioregime
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # The scrape interval, from which Grafana derives $__rate_interval.
      timeInterval: 15s
      # With a version, Grafana lists node names and job IDs through the label API, instead of fetching all series.
      # It is compared with minimum versions, so this value also suits later releases.
      prometheusType: Prometheus
      prometheusVersion: 2.42.0
