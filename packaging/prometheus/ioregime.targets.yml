# The nodes to scrape, including the servers. Prometheus reloads this file when it changes. The dashboards can group
# nodes by any label that is set here.
- targets: ["127.0.0.1:10469"]
  labels: {rack: r1}
