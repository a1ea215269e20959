apiVersion: 1
providers:
  - { name: dinoherd, type: file, options: { path: /etc/grafana/dashboards } }
