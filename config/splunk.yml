# Sends SDP's points to Splunk's HTTP Event Collector. Give the token indexer acknowledgement.
# Events go to the token's default index.
output:
  publishers:
    - name: siem
      type: splunk
      url: https://splunk:8088
      input-topics: [sdp]
      token: ${HEC_TOKEN}
      sourcetype: _json
      # For the certificate that Splunk is installed with:
      # tls: {server-name: SplunkServerDefaultCert, ca-file: /etc/sdp-forwarder/splunk-cacert.pem}
