# SDP's own file, copied, with one section added at the end. Batching is off, so consumers get
# the records that SDP wrote. `check` lists the keys that the forwarder does not use.
# SDP's part is an illustration: it was not taken from a real SDP.
log:
  level: info

status:
  http:
    port: 8082

filters:
  - name: Everything

output:
  default:
    type: kafka
    key-fields: [deviceId, objectId]
    key-delimiter: ":"
    kafka-producer:
      acks: -1
      retries: 0                  # overridden with a notice: the forwarder never gives up
      linger.ms: 10
      batch.size: 1000000
      request.timeout.ms: 30000
      max.in.flight.requests.per.connection: 2
  publishers:
    - name: Default Producer
      topic: sdp
      isLive: true
      version: 2.8.0
      filters: [Everything]
      producer:
        bootstrap.servers: kafka-1.example.net:9092,kafka-2.example.net:9092

forwarder:
  kafka:
    listen: 127.0.0.1:19092       # in SDP's file, bootstrap.servers becomes this address
    format: auto                  # JSON, or Avro, which is SDP's default
