groups:
  - name: dinoherd
    rules:
      - alert: DinoherdStalled
        expr: dinoherd_steps_per_second == 0 or time() - dinoherd_last_row_timestamp_seconds > 60
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.run }} ingests no steps: check dinoherd status"
      - alert: DinoherdDiverging
        # Values also rise in a healthy run, but not tenfold in ten minutes together with the loss.
        expr: >-
          abs(dinoherd_q_value) > 10 * (1 + abs(dinoherd_q_value offset 10m))
          and dinoherd_loss > 10 * (dinoherd_loss offset 10m)
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "The Q-values and loss of {{ $labels.run }} are diverging: lower learner.lr"
      - alert: DinoherdActorsLost
        expr: dinoherd_actors_alive < dinoherd_actors_wanted
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Only {{ $value }} actors of {{ $labels.run }} are alive: add nodes, or scale it down"
      - alert: DinoherdRedisNearlyFull
        expr: dinoherd_redis_bytes / dinoherd_redis_limit_bytes > 0.9
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The Redis of {{ $labels.run }} is nearly full: raise its maxmemory"
      - alert: DinoherdStaleCheckpoint
        expr: >-
          dinoherd_checkpoint_age_seconds + time() - dinoherd_last_row_timestamp_seconds
          > 60 + 3 * dinoherd_checkpoint_interval_seconds
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.run }} saves no checkpoints: check that its learner is running"
