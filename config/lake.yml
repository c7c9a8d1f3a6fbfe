# Consumes an existing Kafka topic and writes it to Parquet files. SDP needs no change.
output:
  publishers:
    - name: lake
      type: parquet
      topic: sdp                  # the folder below `path`
      path: /data/lake

forwarder:
  kafka:
    listen: off                   # points come from the source below, not from SDP
  sources:
    - topic: sdp
      consumer:
        bootstrap.servers: broker-1:9092
        group.id: sdp-lake
