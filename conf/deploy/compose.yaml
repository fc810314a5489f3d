# A shop's database, one broker and the publisher, for trying things out. The passwords are no secret.
#
#   docker compose -f conf/deploy/compose.yaml up --build --detach      # the page: http://127.0.0.1:8686
#   docker compose -f conf/deploy/compose.yaml exec postgres psql -U shop -c "update products set stock = 9"
#   docker compose -f conf/deploy/compose.yaml exec publisher cdcPublisher consume
#   docker compose -f conf/deploy/compose.yaml down --volumes

name: cdc-demo

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=1GB]
    environment: {POSTGRES_USER: shop, POSTGRES_PASSWORD: shop}
    volumes: ["./demo/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro"]
    healthcheck:
      # Over TCP, which is closed until shop.sql has run.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shop]
      interval: 2s
      retries: 60

  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9094"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,OUTSIDE://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,OUTSIDE:PLAINTEXT
      # With the defaults, a single broker cannot run transactions.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  # It retries until Kafka is up.
  publisher:
    build: {context: ../.., dockerfile: conf/deploy/Dockerfile}
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_started}
    ports: ["127.0.0.1:8686:8686"]
    volumes: ["./demo/cdcPublisher.toml:/var/lib/cdcPublisher/conf/cdcPublisher.toml:ro"]
