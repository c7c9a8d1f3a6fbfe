# Sends SDP's points to Elasticsearch, with a new index each day.
# The forwarder installs the index template.
output:
  publishers:
    - name: search
      type: elasticsearch
      url: [https://search-1:9200, https://search-2:9200]
      topic: sdp-%Y.%m.%d         # the index
      input-topics: [sdp]         # the topic that SDP sends to
      api-key: ${SEARCH_API_KEY}
      tls:
        ca-file: /etc/sdp-forwarder/search-ca.pem
