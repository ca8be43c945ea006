name: hostq

x-hostq: &hostq
  build:
    context: ..
    dockerfile: compose/Dockerfile
  # Reaps what tasks leave behind.
  init: true
  environment:
    HOSTQ_URL: &url amqp://hostq:${HOSTQ_BROKER_PASSWORD:-hostq}@broker:5672/%2f

x-worker: &worker
  <<: *hostq
  restart: unless-stopped
  depends_on:
    broker:
      condition: service_healthy
    keygen:
      condition: service_completed_successfully

services:
  broker:
    image: rabbitmq:4.2
    # RabbitMQ files its data under the host's name, so that must not change.
    hostname: broker
    restart: unless-stopped
    environment:
      RABBITMQ_DEFAULT_USER: hostq
      RABBITMQ_DEFAULT_PASS: ${HOSTQ_BROKER_PASSWORD:-hostq}
    ports:
      - 127.0.0.1:${HOSTQ_BROKER_PORT:-5672}:5672
    volumes:
      - broker:/var/lib/rabbitmq
    ulimits:
      nofile: 65536
    healthcheck:
      # Not rabbitmq-diagnostics: run as root, it can create a cookie that the server cannot read.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]
      interval: 3s
      retries: 40

  # Makes the submitter's key and the server's, once. The workers get only their public halves.
  keygen:
    <<: *hostq
    entrypoint: [sh, -ec]
    command:
      - |
        [ -e /keys/key ] || hostq keygen /keys/key
        [ -e /server-key/key ] || hostq keygen /server-key/key
        cat /keys/key.pub /server-key/key.pub >/trust/key.pub
    volumes:
      - keys:/keys
      - server-key:/server-key
      - trust:/trust

  host1:
    <<: *worker
    hostname: host1
    command: worker --name host1 --state-dir /var/lib/hostq --trust /trust/key.pub --pool default
    volumes:
      - host1:/var/lib/hostq
      - trust:/trust:ro

  host2:
    <<: *worker
    hostname: host2
    command: worker --name host2 --state-dir /var/lib/hostq --trust /trust/key.pub --pool default
    volumes:
      - host2:/var/lib/hostq
      - trust:/trust:ro

  host3:
    <<: *worker
    hostname: host3
    command: worker --name host3 --state-dir /var/lib/hostq --trust /trust/key.pub --pool default
    volumes:
      - host3:/var/lib/hostq
      - trust:/trust:ro

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: hostq
      POSTGRES_PASSWORD: &database-password ${HOSTQ_DATABASE_PASSWORD:-hostq}
    volumes:
      - database:/var/lib/postgresql/data

  server:
    <<: *worker
    # It waits for the database by itself.
    command: serve --db postgres://hostq@database/hostq --listen 0.0.0.0:7280 --public-url http://127.0.0.1:7280 --key /server-key/key --trust /trust/key.pub
    environment:
      HOSTQ_URL: *url
      PGPASSWORD: *database-password
    ports:
      - 127.0.0.1:7280:7280
    volumes:
      - server-key:/server-key:ro
      - trust:/trust:ro

  # The command line. `up` leaves it out; use `docker compose run --rm hostq ARGS`.
  hostq:
    <<: *worker
    profiles: [cli]
    restart: "no"
    environment:
      HOSTQ_URL: *url
      HOSTQ_KEY: /keys/key
    volumes:
      - keys:/keys:ro

volumes:
  broker:
  database:
  host1:
  host2:
  host3:
  keys:
  server-key:
  trust:
