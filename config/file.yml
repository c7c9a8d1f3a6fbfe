# Prints each batch as a line, so that you can try the forwarder without a broker or root.
# Start it, and then send a point from another terminal:
#   sdp-forwarder run --config config/file.yml
#   curl -d '{"deviceId":1,"objectId":2,"value":"42"}' http://127.0.0.1:8470/v1/points
sdp:
  enable-batching: true

output:
  publishers:
    - name: screen
      type: file
      path: "-"                   # standard output

forwarder:
  queue:
    dir: ${HOME}/.local/state/sdp-forwarder
