# Accepts SDP's points on 127.0.0.1:19092, and sends them to one Kafka topic in batches of up to 100.
sdp:
  enable-batching: true

output:
  publishers:
    - name: analytics
      type: kafka
      topic: sdp
      producer:
        bootstrap.servers: localhost:9092
