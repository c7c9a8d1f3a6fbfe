# The configuration of sdp-forwarder. To get started:
#
#   1. Set `topic` and `bootstrap.servers` below to the values that SDP uses today.
#   2. Test this file and the broker:  sudo sdp-forwarder check --connect
#   3. Start the service:              sudo systemctl enable --now sdp-forwarder
#   4. Point SDP at the forwarder, as /usr/share/doc/sdp-forwarder/docs/guide/3-go-live.md describes.
#
# To apply a later change:       sudo sdp-forwarder admin reload
# Every key:                     /usr/share/doc/sdp-forwarder/docs/configuration.md
# Logins and other destinations: /usr/share/doc/sdp-forwarder/config/

sdp:
  # With batching off, consumers get one point in each message, as SDP sent it.
  # Turn batching on only after every consumer can read a JSON array of points.
  enable-batching: false
  # A batch is sent when it has this many points, or when its first point has waited this long.
  batch-size: 100
  batch-max-wait-ms: 1000

output:
  # Each publisher is a queue on disk and the destination that the queue is delivered to.
  publishers:
    # The name identifies the queue. To change it later, add `renamed-from: default`.
    - name: default
      type: kafka
      # The forwarder accepts SDP's points on this topic, and delivers them to the same topic
      # on the broker. If SDP sends to another topic, list that one in `input-topics`.
      topic: sdp
      producer:
        # Your real Kafka brokers, separated by commas. Their TLS and login settings go here too.
        bootstrap.servers: localhost:9092

forwarder:
  queue:
    dir: /var/lib/sdp-forwarder
    # The most disk space for each publisher's backlog. A full queue refuses new points.
    # Once points are flowing, `sdp-forwarder admin plan` shows what size an outage needs.
    max-bytes: 10GiB
  http:
    # This port accepts points over HTTP, and serves /metrics and /healthz.
    listen: 127.0.0.1:8470
    # For a Prometheus on another host, open a second port, which accepts no points:
    # metrics-listen: 0.0.0.0:8471
  kafka:
    # SDP sends to this address. In SDP, set it as the bootstrap server.
    listen: 127.0.0.1:19092
    # `auto` accepts both JSON and Avro.
    format: auto
