apiVersion: 1
providers:
  - name: rabl
    type: file
    options: { path: /etc/grafana/dashboards }
