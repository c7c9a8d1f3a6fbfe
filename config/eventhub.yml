# Sends batches to Azure Event Hubs over AMQP, which works on every tier.
sdp:
  enable-batching: true
  batch-size: 1000                # `admin plan` suggests a size for your points
  batch-max-bytes: 63000          # events are billed per 64 KB

output:
  publishers:
    - name: cloud
      type: eventhub
      topic: sdp                  # the event hub, unless the connection string has EntityPath
      connection-string: ${EVENT_HUB_CONNECTION}
      # transport: websockets     # if only port 443 is open; uses HTTPS_PROXY
      max-bytes-per-second: 1MB   # these two limits match one throughput unit
      max-messages-per-second: 1000
