# Sends SDP's points to Splunk's HTTP Event Collector. Give the token indexer acknowledgement.
output:
  publishers:
    - name: siem
      type: splunk
      url: https://splunk:8088
      topic: sdp
      token: ${HEC_TOKEN}
      sourcetype: _json
