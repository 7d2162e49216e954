# docker compose up --build --scale worker=2, then follow the sign-in link in the log. See docs/deployment.md.
# Postgres and Redis have no network, and so need no password. Sandgate reaches them through sockets on shared volumes.

x-settings: &settings
  DATABASE_URL: postgres://sandgate@%2Frun%2Fpostgresql/sandgate
  REDIS_URL: unix:///run/redis/socket
  SANDGATE_WORKER_TOKEN_FILE: /run/sandgate/worker-token
  SANDGATE_PUBLIC_URL: ${SANDGATE_PUBLIC_URL:-http://127.0.0.1:${SANDGATE_PORT:-8000}}
  SANDGATE_DRAIN_SECONDS: ${SANDGATE_DRAIN_SECONDS:-20}
  SANDGATE_MODEL_BASE_URL: ${SANDGATE_MODEL_BASE_URL:-}
  SANDGATE_MODEL_API_KEY: ${SANDGATE_MODEL_API_KEY:-}
  SANDGATE_MODEL_API: ${SANDGATE_MODEL_API:-}

# bubblewrap makes user namespaces and mounts /proc, which Docker's default profiles refuse.
x-bubblewrap-options: &bubblewrap-options
  - no-new-privileges
  - seccomp=unconfined
  - systempaths=unconfined
  - apparmor=${SANDGATE_APPARMOR_PROFILE:-unconfined} # Ubuntu 24.04 needs a profile: see docs/deployment.md

x-service: &service
  restart: unless-stopped
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "3"}

x-sandgate: &sandgate
  <<: *service
  build:
    context: .
    args:
      PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.12-slim-trixie}
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  env_file:
    - {path: .env, required: false}
  environment: *settings
  # For a model server on the host. Docker Desktop has this name already, and Docker on Linux doesn't.
  extra_hosts: ["host.docker.internal:host-gateway"]
  # Also the order of stopping, in reverse: a draining worker needs keys from the web process.
  depends_on:
    web: {condition: service_healthy}

services:
  web:
    <<: *sandgate
    command: [sandgate, web, --host, 0.0.0.0]
    ports:
      - "127.0.0.1:${SANDGATE_PORT:-8000}:8000"
    volumes:
      - data:/data
      - worker-token:/run/sandgate
      - postgres-socket:/run/postgresql
      - redis-socket:/run/redis
      - ${SANDGATE_DATA_BACKUPS:-data-backups}:/backups/data
      - ${SANDGATE_KEY_BACKUPS:-key-backups}:/backups/keys
    healthcheck:
      test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8000/healthz"]
      interval: 5s
      timeout: 5s
      start_period: 10m # migrations come first
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  beat:
    <<: *sandgate
    command: [sandgate, beat]
    security_opt: *bubblewrap-options # a trace reads documents in a sandbox
    volumes:
      - data:/data
      - postgres-socket:/run/postgresql
      - redis-socket:/run/redis
      - ${SANDGATE_KEY_BACKUPS:-key-backups}:/backups/keys
    healthcheck:
      test: [CMD-SHELL, "find /data/state/beat.alive -newermt '30 seconds ago' | grep -q ."]
      interval: 5s
      start_period: 2m

  worker:
    <<: *sandgate
    command: [sandgate, worker]
    environment:
      <<: *settings
      SANDGATE_WEB_URL: http://web:8000
    # The time to drain, and 30 s more to save snapshots.
    stop_grace_period: ${SANDGATE_DRAIN_SECONDS:-20}s30s
    security_opt: *bubblewrap-options
    volumes:
      - /data # unnamed, so that each worker has its own
      - worker-token:/run/sandgate:ro
      - postgres-socket:/run/postgresql
      - redis-socket:/run/redis
    healthcheck:
      test: [CMD-SHELL, "find /data/state/worker.alive -newermt '30 seconds ago' | grep -q ."]
      interval: 5s
      start_period: 2m

  postgres:
    <<: *service
    image: ${POSTGRES_IMAGE:-postgres:17}
    network_mode: none
    command: postgres -c max_connections=300 -c log_min_error_statement=panic -c log_error_verbosity=terse -c jit=off
    environment:
      POSTGRES_USER: sandgate
      POSTGRES_HOST_AUTH_METHOD: trust
    healthcheck:
      # Over TCP, because the image's first, temporary server answers on the socket too.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sandgate]
      interval: 5s
      start_period: 2m
    volumes:
      - postgres:/var/lib/postgresql/data
      - postgres-socket:/var/run/postgresql

  redis:
    <<: *service
    image: ${REDIS_IMAGE:-redis:7.2}
    network_mode: none
    command: [redis-server, --port, "0", --unixsocket, /data/socket, --unixsocketperm, "777", --save, ""]
    healthcheck:
      test: [CMD, redis-cli, -s, /data/socket, ping]
      interval: 5s
      start_period: 30s
    volumes:
      - redis-socket:/data

volumes:
  data: # the keys
  worker-token:
  postgres:
  postgres-socket:
  redis-socket:
  data-backups:
  key-backups:
