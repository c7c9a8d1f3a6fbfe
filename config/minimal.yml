# Batches of up to 100 points to one Kafka topic. Everything else has its default.
sdp:
  enable-batching: true

output:
  publishers:
    - name: analytics
      type: kafka
      topic: sdp
      producer:
        bootstrap.servers: localhost:9092
