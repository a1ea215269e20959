# promtool test rules deploy/prometheus/alerts_test.yml
# Each alert has a faulty run that triggers it, and a healthy run close to the threshold.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'dinoherd_steps_per_second{run="faulty"}', values: 900x10 0x10 }
      - { series: 'dinoherd_steps_per_second{run="healthy"}', values: 900x17 0 0 900 }
      - { series: 'dinoherd_last_row_timestamp_seconds{run="faulty"}', values: 0+60x20 }
      - { series: 'dinoherd_last_row_timestamp_seconds{run="healthy"}', values: 0+60x20 }
      - { series: 'dinoherd_last_row_timestamp_seconds{run="hung"}', values: 0+60x10 600x10 }
      - { series: 'dinoherd_q_value{run="faulty"}', values: 2x12 500+500x8 }
      - { series: 'dinoherd_q_value{run="healthy"}', values: 2x12 50+5x8 }
      - { series: 'dinoherd_loss{run="faulty"}', values: 0.1x12 50+50x8 }
      - { series: 'dinoherd_loss{run="healthy"}', values: 0.1x12 0.3x8 }
      - { series: 'dinoherd_actors_alive{run="faulty"}', values: 8x10 5x10 }
      - { series: 'dinoherd_actors_alive{run="healthy"}', values: 8x17 5 5 8 }
      - { series: 'dinoherd_actors_wanted{run="faulty"}', values: 8x20 }
      - { series: 'dinoherd_actors_wanted{run="healthy"}', values: 8x20 }
      - { series: 'dinoherd_redis_bytes{run="faulty"}', values: 95x20 }
      - { series: 'dinoherd_redis_bytes{run="healthy"}', values: 85x20 }
      - { series: 'dinoherd_redis_limit_bytes{run="faulty"}', values: 100x20 }
      - { series: 'dinoherd_redis_limit_bytes{run="healthy"}', values: 100x20 }
      - { series: 'dinoherd_checkpoint_age_seconds{run="faulty"}', values: 0+60x20 }
      - { series: 'dinoherd_checkpoint_age_seconds{run="healthy"}', values: 0+60x20 }
      - { series: 'dinoherd_checkpoint_interval_seconds{run="faulty"}', values: 60x20 }
      - { series: 'dinoherd_checkpoint_interval_seconds{run="healthy"}', values: 3600x20 }
    alert_rule_test:
      - eval_time: 19m
        alertname: DinoherdStalled
        exp_alerts:
          - exp_labels: { run: faulty, severity: critical }
            exp_annotations: { summary: "faulty ingests no steps: check dinoherd status" }
          - exp_labels: { run: hung, severity: critical }
            exp_annotations: { summary: "hung ingests no steps: check dinoherd status" }
      - eval_time: 19m
        alertname: DinoherdDiverging
        exp_alerts:
          - exp_labels: { run: faulty, severity: critical }
            exp_annotations: { summary: "The Q-values and loss of faulty are diverging: lower learner.lr" }
      - eval_time: 19m
        alertname: DinoherdActorsLost
        exp_alerts:
          - exp_labels: { run: faulty, severity: warning }
            exp_annotations: { summary: "Only 5 actors of faulty are alive: add nodes, or scale it down" }
      - eval_time: 19m
        alertname: DinoherdRedisNearlyFull
        exp_alerts:
          - exp_labels: { run: faulty, severity: warning }
            exp_annotations: { summary: "The Redis of faulty is nearly full: raise its maxmemory" }
      - eval_time: 19m
        alertname: DinoherdStaleCheckpoint
        exp_alerts:
          - exp_labels: { run: faulty, severity: warning }
            exp_annotations: { summary: "faulty saves no checkpoints: check that its learner is running" }
