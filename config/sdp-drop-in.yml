# A copy of SDP's own file, with a `forwarder` section added at the end. Batching is off, so
# consumers get the records as SDP sent them. `check` lists the keys that the forwarder ignores.
# The SDP settings here are an illustration, and do not come from a real SDP.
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
      retries: 0                  # ignored with a notice: the forwarder retries forever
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
    listen: 127.0.0.1:19092       # in SDP, set bootstrap.servers to this address
    format: auto                  # accepts both JSON and Avro (SDP's default)
