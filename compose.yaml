# `docker compose up` runs the demo; the gateway's log has the links.
# deploy/plant.env turns it into a real plant's hub, and docs/deployment.md adds a second host.
name: streamhub

x-image: &image
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-environment: &environment
  STREAMHUB_BUS: ${STREAMHUB_BUS:-tcp://broker:8091}
  STREAMHUB_KEYS: /keys
  STREAMHUB_CONFIG: /config/hub.cfg
  STREAMHUB_DATA_DIR: /data

# Actors start in any order and wait for the broker, which may be on another host.
x-actor: &actor
  <<: *image
  restart: unless-stopped
  depends_on:
    keys: { condition: service_completed_successfully }
  environment: *environment
  volumes:
    - keys:/keys:ro
    - ${STREAMHUB_CONFIG_DIR:-./deploy/demo}:/config:ro
    - ${STREAMHUB_DATA_VOLUME:-data}:/data

x-by-source: &by-source
  <<: *environment
  STREAMHUB_ONLY: ${STREAMHUB_ONLY:-}

# The registry shares the receiver's network, since it decides which UDPSenders are aimed at this host.
x-on-the-plant: &on-the-plant
  <<: *actor
  network_mode: ${STREAMHUB_RECEIVER_NETWORK:-}

x-plant-bus: &plant-bus
  STREAMHUB_BUS: ${STREAMHUB_BUS:-${STREAMHUB_RECEIVER_BUS:-tcp://broker:8091}}

x-health: &health
  interval: 20s
  timeout: 10s
  retries: 3
  start_period: 30s

services:
  keys:
    <<: *image
    command: [streamhub, keys, /keys]
    restart: "no"
    volumes: [keys:/keys]

  broker:
    <<: *actor
    command: [streamhub, run, broker, --bus, "tcp://0.0.0.0:8091"]
    ports: ["${STREAMHUB_PUBLISH:-127.0.0.1}:8091-8093:8091-8093"]
    healthcheck:
      <<: *health
      test: [CMD, streamhub, status, --check, broker, --bus, "tcp://127.0.0.1:8091"]

  registry:
    <<: *on-the-plant
    command: [streamhub, run, registry]
    environment:
      <<: [*plant-bus, *environment]
    healthcheck:
      <<: *health
      test: [CMD, streamhub, status, --check, registry]

  receiver:
    <<: *on-the-plant
    command: [streamhub, run, receiver]
    environment:
      <<: [*plant-bus, *by-source]
    healthcheck:
      <<: *health
      test: [CMD, streamhub, status, --check, receiver]

  store:
    <<: *actor
    command: [streamhub, run, store]
    environment: *by-source
    healthcheck:
      <<: *health
      test: [CMD, streamhub, status, --check, store]

  trigger:
    <<: *actor
    command: [streamhub, run, trigger]
    healthcheck:
      <<: *health
      test: [CMD, streamhub, status, --check, trigger]

  history:
    <<: *actor
    command: [streamhub, run, history]
    environment: *by-source
    healthcheck:
      <<: *health
      test: [CMD, streamhub, status, --check, history]

  recorder:
    <<: *actor
    command: [streamhub, run, recorder]
    environment: *by-source
    healthcheck:
      <<: *health
      test: [CMD, streamhub, status, --check, recorder]

  stats:
    <<: *actor
    command: [streamhub, run, stats]
    healthcheck:
      <<: *health
      test: [CMD, streamhub, status, --check, stats]

  gateway:
    <<: *actor
    command: [streamhub, run, gateway, --listen, 0.0.0.0, --port, "8090"]
    ports: ["${STREAMHUB_PUBLISH:-127.0.0.1}:8090:8090"]
    # The links that it prints name its host, which would otherwise be the container's id.
    hostname: ${STREAMHUB_HOST_NAME:-localhost}
    environment:
      <<: *environment
      STREAMHUB_TOKEN: ${STREAMHUB_TOKEN:-}
      STREAMHUB_VIEW_TOKEN: ${STREAMHUB_VIEW_TOKEN:-}
    healthcheck:
      <<: *health
      test: [CMD, streamhub, status, --check, gateway]

  sim:
    <<: *image
    command: [streamhub, sim, --demo, --listen, 0.0.0.0, --port, "44500"]
    restart: unless-stopped
    deploy:
      replicas: ${STREAMHUB_SIMULATORS:-1}

volumes:
  keys:
  data:
