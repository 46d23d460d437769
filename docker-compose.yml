# Postgres with the change feed on, behind pgmemo. docs/deployment.md has the commands.
# There are no default passwords, and every published port is on the host's loopback.
name: pgmemo

x-environment: &environment
  PGMEMO_UPSTREAM: postgres://pgmemo@postgres/app?sslmode=disable
  PGPASSWORD: ${PGMEMO_PASSWORD:?set it in .env, as docs/deployment.md shows}
  PGMEMO_ADMIN: 0.0.0.0:7433
  PGMEMO_ADMIN_TOKEN: ${PGMEMO_ADMIN_TOKEN:?set it in .env, as docs/deployment.md shows}

x-pgmemo: &pgmemo
  build: .
  environment: *environment
  depends_on:
    postgres: { condition: service_healthy }
  restart: unless-stopped
  stop_grace_period: 40s # longer than limits.drain_timeout
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-fleet-node: &fleet-node
  <<: *pgmemo
  profiles: [fleet]
  environment:
    <<: *environment
    PGMEMO_CONFIG: /etc/pgmemo.toml
  configs:
    - { source: fleet, target: /etc/pgmemo.toml }
  depends_on:
    postgres: { condition: service_healthy }
    valkey: { condition: service_started }

services:
  postgres:
    image: postgres:18
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_DB: app
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env, as docs/deployment.md shows}
      PGMEMO_PASSWORD: ${PGMEMO_PASSWORD:?set it in .env, as docs/deployment.md shows}
    volumes:
      - data:/var/lib/postgresql
      - ./packaging/role.sql:/docker-entrypoint-initdb.d/role.sql:ro
    healthcheck:
      # Over TCP, which the server that runs role.sql does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      retries: 30
    restart: unless-stopped

  pgmemo:
    <<: *pgmemo
    ports: ["127.0.0.1:7432:7432", "127.0.0.1:7433:7433"]

  node-1:
    <<: *fleet-node
    ports: ["127.0.0.1:7442:7432", "127.0.0.1:7443:7433"]

  node-2:
    <<: *fleet-node
    ports: ["127.0.0.1:7452:7432", "127.0.0.1:7453:7433"]

  valkey:
    profiles: [fleet]
    image: valkey/valkey:8
    command: [valkey-server, /etc/valkey.conf]
    configs:
      - { source: valkey, target: /etc/valkey.conf }
    restart: unless-stopped

configs:
  fleet:
    content: |
      [fleet]
      redis = "redis://:${VALKEY_PASSWORD:?set it in .env, as docs/deployment.md shows}@valkey:6379"
  valkey:
    content: |
      requirepass ${VALKEY_PASSWORD:?set it in .env, as docs/deployment.md shows}
      save ""
      maxmemory 256mb
      maxmemory-policy allkeys-lru

volumes:
  data:
