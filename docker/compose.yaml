# Three sites enrol and train. One site and one person are forgotten, and the volume `results` gets
# a report and the certificates. In this folder: docker compose up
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
  retries: 3
  start_period: 120s

x-site: &site
  <<: *daemon
  # People would compare the fingerprints here, and leave out --yes.
  command:
    - sh
    - -c
    - '[ -e "$$SITE/identity/peers.json" ] || fu deploy enrol "$$SITE" --yes && exec "$$SITE/start"'
  depends_on:
    front: {condition: service_healthy}
  # The SuperNode touches this file whenever it has reached the SuperLink.
  healthcheck:
    <<: *probe
    test: [CMD-SHELL, 'find "$$SITE/flwr/alive" -newermt "-30 seconds" | grep -q .']

# No site is on the SuperLink's network.
x-server: &server
  networks: [control]
  volumes: [federation:/srv/fu/federation, results:/srv/fu/results]

services:
  # Writes the federation once, and hands each site its folder. Each makes its own keys.
  setup:
    <<: *part
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        BASE: ${FU_BASE:-python:3.11.13-slim-bookworm}
        WHEELS: ${FU_WHEELS:-}
        TORCH_WHEELS: ${FU_TORCH_WHEELS:-}
    network_mode: none
    volumes:
      - federation:/srv/fu/federation
      - site-1:/srv/fu/site-1
      - site-2:/srv/fu/site-2
      - site-3:/srv/fu/site-3
    command: [demo-setup, "${FU_HOST:-front}", "${FU_PORT:-8443}"]

  superlink:
    <<: [*daemon, *server]
    command: [federation/server/start-superlink]
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      <<: *probe
      test:
        - CMD-SHELL
        - curl -fsS --noproxy '*' --cacert federation/server/ca.crt
          https://superlink:$$((${FU_PORT:-8443} + 1))/health

  front:
    <<: *daemon
    command: [federation/server/start-front]
    networks: [default, control]
    volumes: [federation:/srv/fu/federation]
    depends_on:
      superlink: {condition: service_healthy}
    # The front passes this on, so it is healthy only while a site could reach the SuperLink.
    healthcheck:
      <<: *probe
      test:
        - CMD-SHELL
        - curl -fsS --noproxy '*' --cacert federation/server/ca.crt
          https://127.0.0.1:${FU_PORT:-8443}/health

  admit:
    <<: [*part, *server]
    command: [fu, deploy, admit, federation, --wait, --yes]
    depends_on:
      setup: {condition: service_completed_successfully}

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
    restart: on-failure:3
    environment:
      FLWR_HOME: federation/connection
      FU_ID_KEY: federation/authority/ids.key
      FU_SETTINGS: ${FU_SETTINGS:-}
    depends_on:
      site-1: {condition: service_healthy}
      site-2: {condition: service_healthy}
      site-3: {condition: service_healthy}
    command: [demo]

networks:
  control:

volumes:
  federation:
  results:
  site-1:
  site-2:
  site-3:
