# Re-reads an existing topic into a Parquet lake. SDP is not touched.
output:
  publishers:
    - name: lake
      type: parquet
      topic: sdp
      path: /data/lake

forwarder:
  kafka:
    listen: off
  sources:
    - topic: sdp
      consumer:
        bootstrap.servers: broker-1:9092
        group.id: sdp-lake
