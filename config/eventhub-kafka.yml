# Sends batches to the Kafka endpoint of Azure Event Hubs (Standard tier and above).
# The forwarder recognises the host name. It turns Kafka compression off, and keeps request sizes
# and idle times within the limits of Event Hubs.
sdp:
  enable-batching: true

output:
  publishers:
    - name: cloud
      type: kafka
      topic: sdp                  # the event hub
      producer:
        bootstrap.servers: example.servicebus.windows.net:9093
        security.protocol: SASL_SSL
        sasl.mechanism: PLAIN
        sasl.username: $ConnectionString                  # literal text, not a variable
        sasl.password: ${EVENT_HUB_CONNECTION}
