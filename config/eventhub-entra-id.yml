# Sends batches to Azure Event Hubs over AMQP, and logs in as an Entra ID application.
# The application needs the role Azure Event Hubs Data Sender.
sdp:
  enable-batching: true

output:
  publishers:
    - name: cloud
      type: eventhub
      topic: sdp                  # the event hub
      entra-id:
        credential: client-secret
        namespace: example.servicebus.windows.net
        tenant-id: 00000000-0000-0000-0000-000000000000
        client-id: 11111111-1111-1111-1111-111111111111
        client-secret-file: /etc/sdp-forwarder/entra-secret
