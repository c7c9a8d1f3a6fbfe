# Pulsar over TLS, with a token.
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
        # If the broker wants a client certificate too:
        # tlsCertificateFilePath: /etc/sdp-forwarder/client.pem
        # tlsKeyFilePath: /etc/sdp-forwarder/client.key
      producer:
        compressionType: LZ4
        hashingScheme: GoStringHash   # with batching off, keys go where Pulsar's Go client puts them
        # initialSubscriptionName: analytics   # without a subscription or retention, Pulsar discards what it acks
