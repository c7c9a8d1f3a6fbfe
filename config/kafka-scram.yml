# Sends points to Kafka over TLS, and logs in with a user name and a password.
output:
  publishers:
    - name: analytics
      type: kafka
      topic: sdp
      producer:
        bootstrap.servers: kafka.example.net:9094
        security.protocol: SASL_SSL
        ssl.ca.location: /etc/sdp-forwarder/ca.pem
        sasl.mechanism: SCRAM-SHA-512                     # or SCRAM-SHA-256, or PLAIN
        sasl.username: sdp
        sasl.password-file: /etc/sdp-forwarder/kafka-password
