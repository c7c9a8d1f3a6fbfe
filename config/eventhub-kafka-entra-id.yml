# Sends batches to the Kafka endpoint of Azure Event Hubs, and logs in as an Entra ID application.
# The application needs the role Azure Event Hubs Data Sender. The forwarder works out the Azure
# cloud, the token URL and the scope from the broker's host name.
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
        sasl.mechanism: OAUTHBEARER
        sasl.oauthbearer.tenant.id: 00000000-0000-0000-0000-000000000000
        sasl.oauthbearer.client.id: 11111111-1111-1111-1111-111111111111
        sasl.oauthbearer.client.secret-file: /etc/sdp-forwarder/entra-secret
