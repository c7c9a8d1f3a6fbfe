# Azure Event Hubs through its Kafka endpoint, as an Entra ID application with the Data Sender role.
# The host name picks the cloud, and so the token's address and scope.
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
        sasl.mechanism: OAUTHBEARER
        sasl.oauthbearer.tenant.id: 00000000-0000-0000-0000-000000000000
        sasl.oauthbearer.client.id: 11111111-1111-1111-1111-111111111111
        sasl.oauthbearer.client.secret-file: /etc/sdp-forwarder/entra-secret
