# A cluster on one machine, with monitoring. docs/cluster.md has the commands.
name: dinoherd

x-ray: &ray
  image: dinoherd:cpu
  init: true
  shm_size: 2gb
  restart: unless-stopped
  environment: &environment
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run deploy/secrets.sh first}
    DINOHERD_REDIS_PASSWORD: &password ${DINOHERD_REDIS_PASSWORD:?run deploy/secrets.sh first}

services:
  head:
    <<: *ray
    build: { context: .., dockerfile: deploy/Dockerfile }
    pull_policy: build
    command: ray start --head --block --num-cpus=0 --dashboard-host=0.0.0.0 --object-store-memory=1000000000
    environment:
      <<: *environment
      # For `--out s3://...`. Each is passed on if the shell or deploy/.env sets it.
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_REGION:
      AWS_ENDPOINT_URL:
    ports: ["127.0.0.1:8265:8265"]
    volumes: ["runs:/home/ray/dinoherd-runs"]
    depends_on: [redis]

  worker:
    <<: *ray
    pull_policy: never # the head builds the image
    command: ray start --block --address=head:6379 --num-cpus=2 --object-store-memory=1000000000
    depends_on: [head]
    deploy: { replicas: 2 }

  redis:
    image: redis:8.12
    user: redis
    restart: unless-stopped
    environment: { PASSWORD: *password }
    # The password is passed on standard input, because other users of the host can read a process's arguments.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        requirepass $$PASSWORD
        appendonly yes
        save ""
        rdbcompression no
        maxmemory-policy noeviction
        END
    volumes: ["replay:/data"]

  prometheus:
    image: prom/prometheus:v3.17.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus/compose.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - metrics:/prometheus

  grafana:
    image: grafana/grafana:13.2.3
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/secrets.sh first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/dinoherd.json
      # These disable every feature that contacts another host.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/dinoherd.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/dinoherd.yml:ro
      - ./grafana/dinoherd.json:/etc/grafana/dashboards/dinoherd.json:ro

volumes: { runs: {}, replay: {}, metrics: {} }
