# Sends points to Kafka over TLS, and logs in with a client certificate.
output:
  publishers:
    - name: analytics
      type: kafka
      topic: sdp
      producer:
        bootstrap.servers: kafka.example.net:9093
        security.protocol: SSL
        ssl.ca.location: /etc/sdp-forwarder/ca.pem        # omit to trust the system's CAs
        ssl.certificate.location: /etc/sdp-forwarder/client.pem
        ssl.key.location: /etc/sdp-forwarder/client.key
