# PostgreSQL, Temporal, its UI, two workers and the gateway. See docs/tutorial.md.
name: signoff

x-store-and-temporal: &store-and-temporal
  SIGNOFF_DATABASE_URL: postgresql://signoff:${POSTGRES_PASSWORD:-signoff}@postgres:5432/signoff
  SIGNOFF_TEMPORAL_UI: http://localhost:8233
  TEMPORAL_ADDRESS: temporal:7233
  SIGNOFF_ENCRYPTION_KEY: # From your shell or from .env, if it is set there.

x-signoff: &signoff
  build: .
  init: true
  restart: unless-stopped
  depends_on:
    temporal-namespace:
      condition: service_completed_successfully

services:
  worker:
    <<: *signoff
    command: [signoff, worker]
    deploy:
      replicas: 2
    # A worker sees a started write through, and a tool's default timeout is five minutes.
    stop_grace_period: 6m
    environment:
      <<: *store-and-temporal
      # These come from your shell or from .env, if they are set there.
      SIGNOFF_MODEL:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:
      SIGNOFF_WEBHOOK_URL:
      SIGNOFF_WEBHOOK_SECRET:
      SIGNOFF_SLACK_TOKEN:
      SIGNOFF_SMTP_URL:
      SIGNOFF_EMAIL_FROM:
      SIGNOFF_PUBLIC_URL:
      OTEL_EXPORTER_OTLP_ENDPOINT:
    healthcheck: # A worker has no port. This shows that it can reach the store and Temporal.
      test: [CMD, signoff, runs, --limit, "1"]
      interval: 30s
      timeout: 20s

  gateway:
    <<: *signoff
    # Add an --agent for each one that customers may talk to.
    command: [signoff, serve, --agent, desk, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *store-and-temporal
      SIGNOFF_PUBLIC_URL:
      SIGNOFF_CLIENT_SECRET:
      SIGNOFF_SLACK_SIGNING_SECRET:
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')
      interval: 10s
      timeout: 15s
      start_period: 30s

  postgres:
    image: postgres:16.10-bookworm
    restart: unless-stopped
    # Temporal's pools alone can pass the default of 100.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: signoff
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-signoff}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: # Over TCP, which stays closed while the first start sets the database up.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, signoff]
      interval: 3s
      retries: 40

  temporal-schema:
    image: temporalio/admin-tools:1.31.0
    depends_on:
      postgres:
        condition: service_healthy
    environment:
      SQL_PASSWORD: ${POSTGRES_PASSWORD:-signoff}
    entrypoint: [sh, -euc]
    command:
      - |
        set_up() {
          tool="temporal-sql-tool --plugin postgres12 --ep postgres -p 5432 -u signoff --db $$1"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d /etc/temporal/schema/postgresql/v12/$$2/versioned
        }
        set_up temporal temporal
        set_up temporal_visibility visibility

  temporal:
    image: temporalio/server:1.31.0
    restart: unless-stopped
    depends_on:
      temporal-schema:
        condition: service_completed_successfully
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: signoff
      POSTGRES_PWD: ${POSTGRES_PASSWORD:-signoff}
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/dynamic.yaml
    configs:
      - source: temporal
        target: /etc/temporal/dynamic.yaml
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 3s
      retries: 40

  temporal-namespace:
    image: temporalio/admin-tools:1.31.0
    depends_on:
      temporal:
        condition: service_healthy
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    entrypoint: [sh, -euc]
    command:
      - |
        # The port opens before the server is ready, and a new namespace takes a while to be seen.
        for attempt in $$(seq 60); do
          temporal operator namespace describe -n default >/dev/null ||
            temporal operator namespace create -n default --retention 720h || true
          temporal operator search-attribute create -n default \
            --name SignoffAgent --type Keyword --name SignoffWaiting --type Bool && exit
          sleep 2
        done
        exit 1

  temporal-ui:
    image: temporalio/ui:2.49.1
    restart: unless-stopped
    depends_on:
      temporal:
        condition: service_healthy
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8233:8080"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "8080"]
      interval: 10s

configs:
  temporal:
    content: |
      system.enableActivityEagerExecution:
        - value: true
      matching.enableFairness:
        - value: true
      matching.enableMigration:
        - value: true
      history.workflowTaskRetryMaxInterval:
        - value: 2s

volumes:
  postgres:
