# Azure Event Hubs over AMQP, as an Entra ID application with the Data Sender role.
sdp:
  enable-batching: true

output:
  publishers:
    - name: cloud
      type: eventhub
      topic: sdp
      entra-id:
        credential: client-secret
        namespace: example.servicebus.windows.net
        tenant-id: 00000000-0000-0000-0000-000000000000
        client-id: 11111111-1111-1111-1111-111111111111
        client-secret-file: /etc/sdp-forwarder/entra-secret
