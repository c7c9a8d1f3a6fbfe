# Sends points to Kafka over TLS, and logs in with Kerberos.
# The host needs `kinit` and a working /etc/krb5.conf.
output:
  publishers:
    - name: analytics
      type: kafka
      topic: sdp
      producer:
        bootstrap.servers: kafka.example.net:9095
        security.protocol: SASL_SSL
        ssl.ca.location: /etc/sdp-forwarder/ca.pem
        sasl.mechanism: GSSAPI
        sasl.kerberos.service.name: kafka
        sasl.kerberos.principal: sdp@EXAMPLE.NET
        sasl.kerberos.keytab: /etc/sdp-forwarder/sdp.keytab
