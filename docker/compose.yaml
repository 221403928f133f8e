# Two datacentres, each with a daemon and a RabbitMQ on a network of its own. Only `wan` joins them.
# docs/deployment.md shows how to run it, and how to cut the link.

x-daemon: &daemon
  image: rabl
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-broker: &broker
  image: ${RABBITMQ_IMAGE:-rabbitmq:4}
  restart: unless-stopped
  environment:
    RABBITMQ_DEFAULT_USER: rabl
    RABBITMQ_DEFAULT_PASS: ${BROKER_PASSWORD:?set it to random letters and digits}

services:
  london:
    <<: *daemon
    build:
      context: ..
      dockerfile: docker/Dockerfile
      # The Dockerfile's defaults hold unless these are set.
      args: [BUILD_IMAGE, BASE_IMAGE]
    environment:
      # `broker` is a name on the site's own network, so that a cut leaves this connection alone.
      OWN_BROKER: amqp://rabl:${BROKER_PASSWORD}@broker
      PEER_BROKER: amqp://rabl:${BROKER_PASSWORD}@rabl-paris-broker
      STORE_TOKEN: ${STORE_TOKEN:?set it to a long random string}
    volumes: ["./london.toml:/etc/rabl/rabl.toml:ro", "london:/var/lib/rabl"]
    networks: [london, wan]
    ports: ["127.0.0.1:8098:8098", "127.0.0.1:9098:9098"]

  london-broker:
    <<: *broker
    container_name: rabl-london-broker
    hostname: london-broker
    volumes: ["london-broker:/var/lib/rabbitmq"]
    networks:
      london: { aliases: [broker] }
      wan: {}

  paris:
    <<: *daemon
    environment:
      OWN_BROKER: amqp://rabl:${BROKER_PASSWORD}@broker
      PEER_BROKER: amqp://rabl:${BROKER_PASSWORD}@rabl-london-broker
      STORE_TOKEN: ${STORE_TOKEN}
    volumes: ["./paris.toml:/etc/rabl/rabl.toml:ro", "paris:/var/lib/rabl"]
    networks: [paris, wan]
    ports: ["127.0.0.1:8099:8098", "127.0.0.1:9099:9098"]

  paris-broker:
    <<: *broker
    container_name: rabl-paris-broker
    hostname: paris-broker
    volumes: ["paris-broker:/var/lib/rabbitmq"]
    networks:
      paris: { aliases: [broker] }
      wan: {}

  prometheus:
    profiles: [monitoring]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../config/alerts.yml:/etc/prometheus/alerts.yml:ro
    networks: [london, paris, monitoring]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    profiles: [monitoring]
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.0.0}
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/rabl.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/rabl.yml:ro
      - ../config/grafana.json:/etc/grafana/dashboards/rabl.json:ro
    networks: [monitoring]
    ports: ["127.0.0.1:3000:3000"]

networks:
  london: {}
  paris: {}
  monitoring: {}
  wan: { name: rabl-wan, internal: true }

volumes:
  london: {}
  london-broker: {}
  paris: {}
  paris-broker: {}
