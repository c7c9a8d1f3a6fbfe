# Azure Event Hubs over AMQP, which every tier has.
sdp:
  enable-batching: true
  batch-size: 1000                # `admin plan` gives the size that suits your points
  batch-max-bytes: 63000          # events are billed per 64 KB

output:
  publishers:
    - name: cloud
      type: eventhub
      topic: sdp                  # the hub, unless the connection string has EntityPath
      connection-string: ${EVENT_HUB_CONNECTION}
      # transport: websockets     # where only port 443 is open; HTTPS_PROXY applies
      max-bytes-per-second: 1MB   # one throughput unit
      max-messages-per-second: 1000
