# docker compose up --build, then follow the sign-in link in the log.
# Postgres and Redis have no network. Sandgate reaches them through sockets on shared volumes.

services:
  sandgate:
    build: .
    init: true
    restart: unless-stopped
    stop_grace_period: 30s
    ports:
      - "127.0.0.1:${SANDGATE_PORT:-8000}:8000"
    environment:
      DATABASE_URL: postgres://sandgate@%2Frun%2Fpostgresql/sandgate
      REDIS_URL: unix:///run/redis/socket
      SANDGATE_PUBLIC_URL: ${SANDGATE_PUBLIC_URL:-http://127.0.0.1:${SANDGATE_PORT:-8000}}
      SANDGATE_MODEL_BASE_URL: ${SANDGATE_MODEL_BASE_URL:-}
      SANDGATE_MODEL_API_KEY: ${SANDGATE_MODEL_API_KEY:-}
      SANDGATE_MODEL_API: ${SANDGATE_MODEL_API:-}
    cap_drop: [ALL]
    # bubblewrap makes user namespaces and mounts /proc, which Docker's default profiles refuse.
    security_opt:
      - seccomp=unconfined
      - systempaths=unconfined
      - apparmor=unconfined
    volumes:
      - data:/data
      - postgres-socket:/run/postgresql
      - redis-socket:/run/redis
    depends_on:
      postgres:
        condition: service_healthy
      redis:
        condition: service_started

  postgres:
    image: postgres:17
    restart: unless-stopped
    network_mode: none
    command: postgres -c max_connections=200 -c log_min_error_statement=panic -c log_error_verbosity=terse
    environment:
      POSTGRES_USER: sandgate
      POSTGRES_HOST_AUTH_METHOD: trust
    healthcheck:
      # Over TCP, because the image's first, temporary server answers on the socket too.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sandgate]
      interval: 2s
      retries: 60
    volumes:
      - postgres:/var/lib/postgresql/data
      - postgres-socket:/var/run/postgresql

  redis:
    image: redis:7.2
    restart: unless-stopped
    network_mode: none
    command: [redis-server, --port, "0", --unixsocket, /data/socket, --unixsocketperm, "777", --save, ""]
    volumes:
      - redis-socket:/data

volumes:
  data:
  postgres:
  postgres-socket:
  redis-socket:
