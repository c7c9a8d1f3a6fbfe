# Sends SDP's points to Splunk's HTTP Event Collector. Events go to the token's default index.
# In Splunk, enable indexer acknowledgement for the token.
output:
  publishers:
    - name: siem
      type: splunk
      url: https://splunk:8088
      input-topics: [sdp]
      token: ${HEC_TOKEN}
      sourcetype: _json
      # If Splunk still has its default certificate:
      # tls: {server-name: SplunkServerDefaultCert, ca-file: /etc/sdp-forwarder/splunk-cacert.pem}
