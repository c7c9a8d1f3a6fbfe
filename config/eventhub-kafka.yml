# Azure Event Hubs through its Kafka endpoint (Standard tier and above).
# The host name brings the endpoint's own defaults: no Kafka compression, and requests and idle
# times below its limits.
sdp:
  enable-batching: true

output:
  publishers:
    - name: cloud
      type: kafka
      topic: sdp                  # the hub
      producer:
        bootstrap.servers: example.servicebus.windows.net:9093
        security.protocol: SASL_SSL
        sasl.mechanism: PLAIN
        sasl.username: $ConnectionString                  # these very characters
        sasl.password: ${EVENT_HUB_CONNECTION}
