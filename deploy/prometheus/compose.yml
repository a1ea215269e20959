global: { scrape_interval: 5s, evaluation_interval: 15s }
rule_files: [alerts.yml]
scrape_configs:
  - job_name: dinoherd
    # The default port, and three more for concurrent runs.
    static_configs: [{ targets: ["head:9466", "head:9467", "head:9468", "head:9469"] }]
