# A coordinator, PostgreSQL and workers on one server, without Slurm. No port is published.
#
#   export PGPASSWORD=... STUDIES=/srv/studies     # a folder that user 1000 can write to
#   docker compose -f deploy/compose.yaml up --detach --scale worker=2
#   docker compose -f deploy/compose.yaml exec coordinator cohortex submit faces/study.toml --out faces/results --wait
name: cohortex

x-cohortex: &cohortex
  build:
    context: ..
    dockerfile: deploy/Containerfile
  restart: unless-stopped
  init: true
  working_dir: /studies

services:
  database:
    image: docker.io/library/postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: cohortex
      POSTGRES_PASSWORD: ${PGPASSWORD:?set PGPASSWORD}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, cohortex]
      interval: 2s
      retries: 30

  coordinator:
    <<: *cohortex
    hostname: coordinator
    command: [coordinator, --host, coordinator, --port, "7420"]
    environment:
      COHORTEX_DATABASE: postgres://cohortex@database/cohortex
      PGPASSWORD: ${PGPASSWORD:?set PGPASSWORD}
    volumes:
      - state:/state
      - ${STUDIES:?set STUDIES}:/studies
    healthcheck:
      test: [CMD, test, -e, /state/worker.access]
      interval: 2s
      retries: 30
    depends_on:
      database:
        condition: service_healthy

  worker:
    <<: *cohortex
    command: [worker]
    volumes:
      - state:/state
      - ${STUDIES:?set STUDIES}:/studies:ro
    depends_on:
      coordinator:
        condition: service_healthy

volumes:
  database:
  state:
