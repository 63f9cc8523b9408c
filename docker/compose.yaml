# Three sites train, one is forgotten, and the run is left in the volume `results`.
# In this folder: docker compose up
name: fu-flower

x-part: &part
  image: fu-flower:cpu
  pull_policy: never
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-daemon: &daemon
  <<: *part
  restart: unless-stopped

x-probe: &probe
  interval: 5s
  timeout: 5s
  retries: 5
  start_period: 60s

x-site: &site
  <<: *daemon
  command: [sh, -c, 'exec "$$SITE/start"']
  depends_on:
    register: {condition: service_completed_successfully}
  healthcheck:
    <<: *probe
    test: [CMD-SHELL, 'curl -fsS "http://127.0.0.1:$$(cat "$$SITE/port")/health"']

# The SuperLink listens on loopback alone, so all that talks to it shares the front's network.
x-server: &server
  network_mode: service:front
  volumes: [federation:/srv/fu/federation, results:/srv/fu/results]

services:
  # Writes the federation once, and hands each site its folder.
  setup:
    <<: *part
    pull_policy: build
    build: {context: .., dockerfile: docker/Dockerfile}
    network_mode: none
    volumes:
      - federation:/srv/fu/federation
      - site-1:/srv/fu/site-1
      - site-2:/srv/fu/site-2
      - site-3:/srv/fu/site-3
    command:
      - sh
      - -ec
      - |
        test -e federation/federation.json ||
          fu deploy init federation --sample-data --host ${FU_HOST:-front} --port ${FU_PORT:-8443}
        for site in $$(ls federation/sites); do
          cp -a "federation/sites/$$site/." "$$site/"
          rm -r "federation/sites/$$site"
        done

  front:
    <<: *daemon
    command: [federation/server/start-front]
    volumes: [federation:/srv/fu/federation]
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      <<: *probe
      test:
        - CMD-SHELL
        - curl -fsS --cacert federation/server/ca.crt https://127.0.0.1:${FU_PORT:-8443}/health

  superlink:
    <<: [*daemon, *server]
    command: [federation/server/start-superlink]
    depends_on:
      front: {condition: service_healthy, restart: true}
    healthcheck:
      <<: *probe
      test:
        - CMD-SHELL
        - curl -fsS --cacert federation/server/ca.crt
          https://127.0.0.1:$$((${FU_PORT:-8443} + 1))/health

  register:
    <<: [*part, *server]
    command: [federation/server/register-sites]
    depends_on:
      superlink: {condition: service_healthy}

  site-1:
    <<: *site
    environment: {SITE: site-1}
    volumes: [site-1:/srv/fu/site-1]

  site-2:
    <<: *site
    environment: {SITE: site-2}
    volumes: [site-2:/srv/fu/site-2]

  site-3:
    <<: *site
    environment: {SITE: site-3}
    volumes: [site-3:/srv/fu/site-3]

  # Also the operator's shell: docker compose run --rm --no-deps fu fu status results/run
  fu:
    <<: [*part, *server]
    environment:
      FLWR_HOME: federation/connection
      FU_SETTINGS: ${FU_SETTINGS:-}
    depends_on:
      site-1: {condition: service_healthy}
      site-2: {condition: service_healthy}
      site-3: {condition: service_healthy}
    command:
      - sh
      - -efc
      - |
        fu run runtime=federation sites.expected=3 train.rounds=10 forget.client=site-1 \
          $$FU_SETTINGS --out results/run
        fu export results/run --to results/model
        fu status results/run

volumes:
  federation:
  results:
  site-1:
  site-2:
  site-3:
