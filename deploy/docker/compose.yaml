# PostgreSQL, NATS and Counterfoil on one host. docs/install.md shows how to make the secrets.
name: counterfoil

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: app
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5432:5432"]
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      # Over TCP, because the server that sets up the database answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=app]
      interval: 5s
      start_period: 1m

  nats:
    image: nats:2.14-alpine
    restart: unless-stopped
    command: [nats-server, --config=/etc/nats/counterfoil.conf, --store_dir=/data, --http_port=8222]
    environment:
      # In quotes, or NATS would read a token that starts with a digit as a number.
      NATS_TOKEN: '"${NATS_TOKEN:?set it in .env}"'
    volumes: [./nats.conf:/etc/nats/counterfoil.conf:ro, nats:/data]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 5s
      start_period: 1m

  counterfoil:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    restart: unless-stopped
    depends_on:
      postgres: { condition: service_healthy }
      nats: { condition: service_healthy }
    environment:
      DATABASE_URL: postgres://app:${POSTGRES_PASSWORD}@postgres/app
      NATS_URL: nats://${NATS_TOKEN}@nats
      OPS_TOKEN: ${OPS_TOKEN:?set it in .env}
    ports: ["127.0.0.1:7171:7171"]
    volumes:
      - counterfoil:/var/lib/counterfoil
      - ./counterfoil.toml:/var/lib/counterfoil/counterfoil.toml:ro
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7171/readyz"]
      interval: 10s
      start_period: 1m

volumes:
  postgres:
  nats:
  counterfoil:
