# Sends batches to Pulsar over TLS, and logs in with a token.
sdp:
  enable-batching: true

output:
  publishers:
    - name: bus
      type: pulsar
      tenant: public
      namespace: default
      topic: sdp
      client:
        serviceUrl: pulsar+ssl://pulsar.example.net:6651
        tlsTrustCertsFilePath: /etc/sdp-forwarder/ca.pem
        token-file: /etc/sdp-forwarder/pulsar-token
        # If the broker also requires a client certificate:
        # tlsCertificateFilePath: /etc/sdp-forwarder/client.pem
        # tlsKeyFilePath: /etc/sdp-forwarder/client.key
      producer:
        compressionType: LZ4
        # With batching off, this puts each key on the same partition as Pulsar's Go client does.
        hashingScheme: GoStringHash
        # Pulsar discards messages on a topic that has no subscription and no retention.
        # To create a subscription before the first message:
        # initialSubscriptionName: analytics
