# The API, a CPU worker and PostgreSQL. docs/deployment.md says how to start it.
name: scorefield

x-scorefield: &scorefield
  build:
    context: ..
    dockerfile: docker/Dockerfile
  restart: unless-stopped
  stop_grace_period: 20s
  volumes:
    - data:/data
  depends_on:
    postgres:
      condition: service_healthy

x-database: &database
  SCOREFIELD_DATABASE_URL: postgresql://scorefield@postgres/scorefield
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: scorefield
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=scorefield]
      interval: 5s
      retries: 12

  api:
    <<: *scorefield
    command: [serve, --host, 0.0.0.0, --workers, "0"]
    ports:
      - 127.0.0.1:8000:8000
    environment:
      <<: *database
      SCOREFIELD_API_TOKEN: ${SCOREFIELD_API_TOKEN:?set SCOREFIELD_API_TOKEN}

  worker:
    <<: *scorefield
    command: [worker]
    environment:
      <<: *database
      SCOREFIELD_HEARTBEAT_FILE: /tmp/heartbeat
    healthcheck:
      test: [CMD-SHELL, find /tmp/heartbeat -mmin -2 | grep -q .]
      interval: 30s
      start_period: 60s

volumes:
  data:
  postgres:
