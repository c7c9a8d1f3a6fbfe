# Prometheus alert rules. They expect the scrape job to be named sdp-forwarder, and the hosts of an
# active and standby pair to share a `pair` label, as in prometheus.yml. docs/monitoring.md lists them.
#
# Seconds are written as N * 60, N * 3600 or N * 86400, so that the tests can speed the rules up.
groups:
  - name: sdp-forwarder
    rules:
      # The inputs that have had a point lately.
      - record: sdp_forwarder:receiving
        expr: increase(sdp_forwarder_accepted_points_total[15m]) > 0
      # The listeners that are silent because the other host of the pair gets the points.
      - record: sdp_forwarder:standing_by
        expr: >-
          increase(sdp_forwarder_accepted_points_total{input=~"kafka|http",pair!=""}[15m]) == 0
          and on (job, pair, input) sdp_forwarder:receiving
      # The hosts that miss points and have had some from SDP. Only the Kafka listener remembers that
      # across a restart, so a silence before any point has come over HTTP is that listener's.
      - record: sdp_forwarder:expecting_sdp
        expr: >-
          max without (cause) (sdp_forwarder_unhealthy{cause="input_silent"}) == 1 and on (job, instance)
          (sdp_forwarder_accepted_points_total{input="kafka"} > 0 or sdp_forwarder_accepted_points_total{input="http"} == 0)

      - alert: SdpForwarderDown
        expr: up{job="sdp-forwarder"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The forwarder on {{ $labels.instance }} does not answer Prometheus."
          description: "If the service is stopped and SDP sends to it, points are being lost. Run systemctl status sdp-forwarder."
          runbook: docs/runbook.md#the-service-is-down
      # It fails most of the time, so a broker's blip does not count, and a fault that comes and goes does.
      # A host that stands by may fail health all the time, so there only the other causes are measured.
      - alert: SdpForwarderUnhealthy
        expr: >-
          (
            max_over_time(sdp_forwarder_unhealthy[3m]) == 1
            and ignoring (cause) avg_over_time(sdp_forwarder_healthy[3m]) < 0.5
            unless on (job, instance) last_over_time(sdp_forwarder:standing_by[3m])
          ) or (
            max_over_time(sdp_forwarder_unhealthy{cause!="input_silent"}[3m]) == 1
            and ignoring (cause) sum without (cause) (avg_over_time(sdp_forwarder_unhealthy{cause!="input_silent"}[3m])) > 0.5
            and on (job, instance) last_over_time(sdp_forwarder:standing_by[3m])
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The forwarder on {{ $labels.instance }} is unhealthy ({{ $labels.cause }})."
          description: "The runbook says for each cause whether points are being lost. Run sudo sdp-forwarder admin health to see what to do."
          runbook: docs/runbook.md#health-fails
      # The four parts are:
      # 1. A pair with no point at all, once it has been scraped for long enough to tell.
      # 2. A pair that has lost SDP, though other inputs go on. The 20 minutes outlast a restart.
      # 3. The same for a host without the label, which is a pair of one.
      # 4. A pair that sends to a central forwarder, as listed in senders.yml.
      - alert: SdpForwarderPairSilent
        expr: >-
          (
            group by (job, pair) (up{job="sdp-forwarder",pair!=""} and last_over_time(up{job="sdp-forwarder"}[15m] offset 10m))
            unless on (job, pair) sdp_forwarder:receiving
          ) or (
            group by (job, pair) (last_over_time(sdp_forwarder:expecting_sdp{pair!=""}[20m]))
            unless on (job, pair) sdp_forwarder:receiving{input="kafka"}
          ) or label_replace(
            max_over_time(sdp_forwarder:expecting_sdp{pair=""}[20m])
            unless on (job, instance) sdp_forwarder:receiving{input="kafka"},
            "pair", "$1", "instance", "(.*)"
          ) or (
            group by (pair) (sdp_forwarder:sender) unless on (pair)
            (sdp_forwarder:sender and on (sender) last_over_time(sdp_forwarder_last_point_age_seconds[10m]) < 15 * 60)
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No point has come from {{ $labels.pair }} for over 15 minutes, and no standby has taken over."
          description: "Points are probably being lost. Check that SDP runs on the active peer and can reach the forwarder."
          runbook: docs/runbook.md#no-points-arrive
      - alert: SdpForwarderInputSilent
        expr: sum without (input) (increase(sdp_forwarder_accepted_points_total{pair=""}[15m])) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No point has arrived at {{ $labels.instance }} for over 15 minutes."
          description: "If SDP should be sending to this host, points are being lost. Run sudo sdp-forwarder admin status to see who is connected."
          runbook: docs/runbook.md#no-points-arrive
      # A sender that has moved to another address stays silent for good, so this ends after six hours.
      - alert: SdpForwarderSenderSilent
        expr: >-
          sdp_forwarder_last_point_age_seconds{input="kafka"} > 15 * 60 < 6 * 3600
          unless on (job, instance, input) sdp_forwarder:standing_by
          unless on (sender) sdp_forwarder:sender
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sender }} has sent no point to {{ $labels.instance }} for over 15 minutes."
          description: "Unless this peer has failed over, its points are being lost. Check that SDP runs there and can reach the forwarder."
          runbook: docs/runbook.md#no-points-arrive
      # SDP drops what is refused, so one refusal is enough. increase() misses what was counted before the
      # first scrape of a new process, hence the second half, here and below.
      - alert: SdpForwarderSenderRefused
        expr: >-
          increase(sdp_forwarder_refused_requests_total[15m]) > 0 or
          (sdp_forwarder_refused_requests_total > 0 and ignoring (input, reason) time() - sdp_forwarder_start_time_seconds < 15 * 60)
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.input }} input on {{ $labels.instance }} refused a sender ({{ $labels.reason }})."
          description: "SDP loses refused points once its retries run out. Run sudo sdp-forwarder admin status to see who was refused, and why."
          runbook: docs/runbook.md#a-sender-is-refused
      - alert: SdpForwarderCertificateExpiring
        expr: sdp_forwarder_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate {{ $labels.file }} on {{ $labels.instance }} expires within 30 days, or has expired."
          description: "Connections fail once it has expired, which can lose points. Replace the file. No reload is needed."
          runbook: docs/runbook.md#a-certificate-expires
      - alert: SdpForwarderDeliveryFailing
        expr: sdp_forwarder_state{state="retrying"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Publisher {{ $labels.publisher }} on {{ $labels.instance }} cannot deliver."
          description: "No points are lost until the queue is full. Run sudo sdp-forwarder admin status to see the error and the time left."
          runbook: docs/runbook.md#delivery-fails
      # With backlog: fresh-first, an old backlog needs no attention while it shrinks behind current points.
      - alert: SdpForwarderBacklogOld
        expr: >-
          sdp_forwarder_oldest_age_seconds > 30 * 60 unless
          (sdp_forwarder_live_delay_seconds < 10 * 60 and delta(sdp_forwarder_queued_points[10m]) < 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Publisher {{ $labels.publisher }} on {{ $labels.instance }} has points that have waited over 30 minutes."
          description: "No points are lost until the queue is full. Run sudo sdp-forwarder admin status to see whether the backlog is shrinking."
          runbook: docs/runbook.md#the-backlog-is-old
      # The wait lets the rate average over several polls. A source pauses at a full queue, and loses nothing.
      - alert: SdpForwarderOutageCoverShort
        expr: >-
          sdp_forwarder_outage_cover_seconds < 1 * 3600
          and on (job, instance) sdp_forwarder:receiving{input=~"kafka|http"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.publisher }} on {{ $labels.instance }} has room for less than an hour of outage."
          description: "No points are lost yet. Run sudo sdp-forwarder admin plan to see what max-bytes to set."
          runbook: docs/runbook.md#the-queue-is-short-of-room
      - alert: SdpForwarderQueueFillingUp
        expr: predict_linear(sdp_forwarder_room_bytes[30m], 4 * 3600) < 0 and sdp_forwarder_oldest_age_seconds > 10 * 60
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The queue of {{ $labels.publisher }} on {{ $labels.instance }} will be full within four hours."
          description: "Points will be lost once it is full. Run sudo sdp-forwarder admin status, then restore delivery or make room."
          runbook: docs/runbook.md#the-queue-is-short-of-room
      - alert: SdpForwarderRefusingPoints
        expr: max_over_time(sdp_forwarder_state{state=~"full|disk-error"}[15m]) == 1
        labels: {severity: critical}
        annotations:
          summary: "The queue of {{ $labels.publisher }} on {{ $labels.instance }} refused points ({{ $labels.state }})."
          description: "SDP loses refused points once its retries run out. Run sudo sdp-forwarder admin status, then make room or repair the disk."
          runbook: docs/runbook.md#the-queue-refuses-or-drops-points
      - alert: SdpForwarderDeadLettersGrowing
        expr: >-
          increase(sdp_forwarder_dead_letters_total[15m]) > 0 or
          (sdp_forwarder_dead_letters_total > 0 and ignoring (publisher) time() - sdp_forwarder_start_time_seconds < 15 * 60)
        labels: {severity: warning}
        annotations:
          summary: "Publisher {{ $labels.publisher }} on {{ $labels.instance }} has set points aside as dead letters."
          description: "The points are kept on disk. Run sudo sdp-forwarder admin dead list {{ $labels.publisher }} to see why."
          runbook: docs/runbook.md#points-are-held-or-set-aside
      - alert: SdpForwarderPointsDropped
        expr: >-
          increase(sdp_forwarder_dropped_points_total[15m]) > 0 or
          (sdp_forwarder_dropped_points_total > 0 and ignoring (publisher) time() - sdp_forwarder_start_time_seconds < 15 * 60)
        labels: {severity: critical}
        annotations:
          summary: "Publisher {{ $labels.publisher }} on {{ $labels.instance }} dropped points."
          description: "The points are lost. Either a queue with drop-oldest was full, or someone purged it. Restore delivery, or raise max-bytes."
          runbook: docs/runbook.md#the-queue-refuses-or-drops-points
      - alert: SdpForwarderQueueDamaged
        expr: >-
          increase(sdp_forwarder_damaged_blocks_total[1h]) > 0 or
          (sdp_forwarder_damaged_blocks_total > 0 and ignoring (publisher) time() - sdp_forwarder_start_time_seconds < 1 * 3600)
        labels: {severity: critical}
        annotations:
          summary: "The queue of {{ $labels.publisher }} on {{ $labels.instance }} has damaged blocks."
          description: "Some points may have been lost. Run sudo sdp-forwarder admin verify, and check the disk."
          runbook: docs/runbook.md#the-queue-is-damaged
      - alert: SdpForwarderSenderWaitsForNoAck
        expr: increase(sdp_forwarder_unacknowledged_requests_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A sender to {{ $labels.instance }} uses acks=0."
          description: "The sender would not notice lost points. Find its address in the forwarder's log, and set its acks to -1."
          runbook: docs/runbook.md#a-senders-settings-are-unsafe
      - alert: SdpForwarderSourceNotReading
        expr: sdp_forwarder_source_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.source }} on {{ $labels.instance }} is not reading."
          description: "Points wait in the topic until its retention deletes them. Run sudo sdp-forwarder admin status to see why."
          runbook: docs/runbook.md#a-source-fails
      - alert: SdpForwarderSourceSkippedOffsets
        expr: >-
          increase(sdp_forwarder_source_skipped_offsets_total[1h]) > 0 or
          (sdp_forwarder_source_skipped_offsets_total > 0 and ignoring (source) time() - sdp_forwarder_start_time_seconds < 1 * 3600)
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted records before source {{ $labels.source }} on {{ $labels.instance }} had read them."
          description: "The points are lost, and the forwarder's log lists their offsets. Raise the topic's retention."
          runbook: docs/runbook.md#a-source-fails
      - alert: SdpForwarderFallbackInUse
        expr: sdp_forwarder_fallback_in_use == 1
        labels: {severity: warning}
        annotations:
          summary: "Publisher {{ $labels.publisher }} on {{ $labels.instance }} is delivering to its fallback."
          description: "No points are lost. Run sudo sdp-forwarder admin status to see what is wrong with the first destination."
          runbook: docs/runbook.md#delivery-fails
      - alert: SdpForwarderTransactionalIdChanged
        expr: >-
          increase(sdp_forwarder_transactional_id_changes_total[1h]) > 0 or
          (sdp_forwarder_transactional_id_changes_total > 0 and ignoring (publisher) time() - sdp_forwarder_start_time_seconds < 1 * 3600)
        labels: {severity: warning}
        annotations:
          summary: "Publisher {{ $labels.publisher }} on {{ $labels.instance }} changed its transactional id, because another producer was using it."
          description: "No points are lost, but some may have arrived twice. Look for a running clone of this host."
          runbook: docs/runbook.md#a-clone-shares-the-transactional-id
