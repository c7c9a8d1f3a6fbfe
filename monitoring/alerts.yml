# Prometheus alert rules. They expect the scrape job to be named sdp-forwarder.
# docs/runbook.md says what to do about each.
groups:
  - name: sdp-forwarder
    rules:
      - alert: SdpForwarderDown
        expr: up{job="sdp-forwarder"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The forwarder on {{ $labels.instance }} does not answer."
      - alert: SdpForwarderInputSilent
        expr: sum without (input) (increase(sdp_forwarder_accepted_points_total[15m])) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No point has arrived for 15 minutes."
      - alert: SdpForwarderDeliveryFailing
        expr: sdp_forwarder_state{state="retrying"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.publisher }} cannot deliver; admin status says why."
      - alert: SdpForwarderBacklogOld
        expr: sdp_forwarder_oldest_age_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.publisher }} holds points more than 30 minutes old."
      - alert: SdpForwarderQueueFillingUp
        expr: predict_linear(sdp_forwarder_room_bytes[30m], 4 * 3600) < 0 and sdp_forwarder_oldest_age_seconds > 600
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The queue of {{ $labels.publisher }} will be full within four hours."
      - alert: SdpForwarderRefusingPoints
        expr: sdp_forwarder_state{state=~"full|disk-error"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The queue of {{ $labels.publisher }} refuses points: {{ $labels.state }}."
      - alert: SdpForwarderDeadLettersGrowing
        expr: increase(sdp_forwarder_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.publisher }} has new dead letters."
      - alert: SdpForwarderPointsDropped
        expr: increase(sdp_forwarder_dropped_points_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.publisher }} dropped points, by drop-oldest or a purge."
      - alert: SdpForwarderQueueDamaged
        expr: increase(sdp_forwarder_damaged_blocks_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The queue of {{ $labels.publisher }} had damaged blocks; check the disk."
      - alert: SdpForwarderSenderWaitsForNoAck
        expr: increase(sdp_forwarder_unacknowledged_requests_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A producer uses acks=0, and would not notice lost points."
      - alert: SdpForwarderSourceNotReading
        expr: sdp_forwarder_source_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.source }} is not reading; admin status says why."
