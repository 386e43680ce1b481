# Copy to /etc/grafana/provisioning/dashboards/ioregime.yml.
apiVersion: 1
providers:
  - name: ioregime
    folder: ioregime
    type: file
    options:
      path: /usr/share/ioregime/dashboards
