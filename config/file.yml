# A first try with no broker and no root: each batch is printed as a line.
#   sdp-forwarder run --config config/file.yml
#   curl -d '{"deviceId":1,"objectId":2,"value":"42"}' http://127.0.0.1:8470/v1/points
sdp:
  enable-batching: true

output:
  publishers:
    - name: screen
      type: file
      path: "-"

forwarder:
  queue:
    dir: ${HOME}/.local/state/sdp-forwarder
