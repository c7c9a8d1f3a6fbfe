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
      # It fails most of the time, so a broker's blip does not count, and a fault that comes and goes does.
      - alert: SdpForwarderUnhealthy
        expr: max_over_time(sdp_forwarder_unhealthy[3m]) == 1 and ignoring (cause) avg_over_time(sdp_forwarder_healthy[3m]) < 0.5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The forwarder is unhealthy ({{ $labels.cause }}); admin health says what to do."
      - alert: SdpForwarderInputSilent
        expr: sum without (input) (increase(sdp_forwarder_accepted_points_total[15m])) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No point has arrived for 15 minutes."
      # A sender that has moved to another address stays silent for good, so this ends after six hours.
      - alert: SdpForwarderSenderSilent
        expr: sdp_forwarder_last_point_age_seconds{input="kafka"} > 900 < 6 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sender }} has sent no point for 15 minutes."
      # SDP drops what is refused, so one refusal is enough. increase() misses what was counted before the
      # first scrape of a new process, hence the second half, here and below.
      - alert: SdpForwarderSenderRefused
        expr: >-
          increase(sdp_forwarder_refused_requests_total[15m]) > 0 or
          (sdp_forwarder_refused_requests_total > 0 and ignoring (input, reason) time() - sdp_forwarder_start_time_seconds < 900)
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.input }} input refused a sender ({{ $labels.reason }}); admin status says who."
      - alert: SdpForwarderCertificateExpiring
        expr: sdp_forwarder_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} expires within 30 days, or has expired."
      - alert: SdpForwarderDeliveryFailing
        expr: sdp_forwarder_state{state="retrying"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.publisher }} cannot deliver; admin status says why."
      # With backlog: fresh-first, an old backlog needs no attention while it shrinks behind current points.
      - alert: SdpForwarderBacklogOld
        expr: >-
          sdp_forwarder_oldest_age_seconds > 1800 unless
          (sdp_forwarder_live_delay_seconds < 600 and delta(sdp_forwarder_queued_points[10m]) < 0)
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
        expr: max_over_time(sdp_forwarder_state{state=~"full|disk-error"}[15m]) == 1
        labels: {severity: critical}
        annotations:
          summary: "The queue of {{ $labels.publisher }} refused points: {{ $labels.state }}."
      - alert: SdpForwarderDeadLettersGrowing
        expr: >-
          increase(sdp_forwarder_dead_letters_total[15m]) > 0 or
          (sdp_forwarder_dead_letters_total > 0 and ignoring (publisher) time() - sdp_forwarder_start_time_seconds < 900)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.publisher }} has new dead letters."
      - alert: SdpForwarderPointsDropped
        expr: >-
          increase(sdp_forwarder_dropped_points_total[15m]) > 0 or
          (sdp_forwarder_dropped_points_total > 0 and ignoring (publisher) time() - sdp_forwarder_start_time_seconds < 900)
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.publisher }} dropped points, by drop-oldest or a purge."
      - alert: SdpForwarderQueueDamaged
        expr: >-
          increase(sdp_forwarder_damaged_blocks_total[1h]) > 0 or
          (sdp_forwarder_damaged_blocks_total > 0 and ignoring (publisher) time() - sdp_forwarder_start_time_seconds < 3600)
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
      - alert: SdpForwarderSourceSkippedOffsets
        expr: >-
          increase(sdp_forwarder_source_skipped_offsets_total[1h]) > 0 or
          (sdp_forwarder_source_skipped_offsets_total > 0 and ignoring (source) time() - sdp_forwarder_start_time_seconds < 3600)
        labels: {severity: critical}
        annotations:
          summary: "Retention deleted records that source {{ $labels.source }} had not read."
      - alert: SdpForwarderFallbackInUse
        expr: sdp_forwarder_fallback_in_use == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.publisher }} delivers to its fallback; admin status says why."
      - alert: SdpForwarderTransactionalIdChanged
        expr: >-
          increase(sdp_forwarder_transactional_id_changes_total[1h]) > 0 or
          (sdp_forwarder_transactional_id_changes_total > 0 and ignoring (publisher) time() - sdp_forwarder_start_time_seconds < 3600)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.publisher }} was fenced again and again, as by a clone of its host; some points may have arrived twice."
