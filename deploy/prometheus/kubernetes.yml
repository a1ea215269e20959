# For an in-cluster Prometheus with permission to list and watch pods. It discovers the head pods of deploy/kuberay.
global: { scrape_interval: 5s, evaluation_interval: 15s }
rule_files: [alerts.yml]
scrape_configs:
  - job_name: dinoherd
    kubernetes_sd_configs:
      - role: pod
        selectors: [{ role: pod, label: dinoherd/metrics=true }]
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_container_port_name], regex: "dinoherd.*", action: keep }
      - { source_labels: [__meta_kubernetes_namespace], target_label: namespace }
