# Kafka over TLS, with a client certificate.
output:
  publishers:
    - name: analytics
      type: kafka
      topic: sdp
      producer:
        bootstrap.servers: kafka.example.net:9093
        security.protocol: SSL
        ssl.ca.location: /etc/sdp-forwarder/ca.pem        # leave out for the system's authorities
        ssl.certificate.location: /etc/sdp-forwarder/client.pem
        ssl.key.location: /etc/sdp-forwarder/client.key
