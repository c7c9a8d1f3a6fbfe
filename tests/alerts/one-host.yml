# For `promtool test rules`: the alerts fire when they should, and only then.
rule_files: [../../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: sdp_forwarder_accepted_points_total{instance="a",input="kafka"}
        values: 0+100x30 3000x30
      - series: sdp_forwarder_accepted_points_total{instance="a",input="http"}
        values: 0x61
      - series: sdp_forwarder_dead_letters_total{instance="a",publisher="out"}
        values: 0x40 1x20
    alert_rule_test:
      - {eval_time: 30m, alertname: SdpForwarderInputSilent}
      - {eval_time: 30m, alertname: SdpForwarderDeadLettersGrowing}
      - eval_time: 55m
        alertname: SdpForwarderInputSilent
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: No point has arrived at a for over 15 minutes.
              description: If SDP should be sending to this host, points are being lost. Run sudo sdp-forwarder admin status to see who is connected.
              runbook: docs/runbook.md#no-points-arrive
      - eval_time: 45m
        alertname: SdpForwarderDeadLettersGrowing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, publisher: out}
            exp_annotations:
              summary: Publisher out on a has set points aside as dead letters.
              description: The points are kept on disk. Run sudo sdp-forwarder admin dead list out to see why.
              runbook: docs/runbook.md#points-are-held-or-set-aside

  # The host is down for two hours, and the damage is found before the first scrape.
  - interval: 1m
    input_series:
      - series: sdp_forwarder_damaged_blocks_total{instance="a",publisher="out"}
        values: 0x9 stale _x119 1x100
      - series: sdp_forwarder_start_time_seconds{instance="a"}
        values: 0x9 stale _x119 7790x100
    alert_rule_test:
      - {eval_time: 9m, alertname: SdpForwarderQueueDamaged}
      - eval_time: 135m
        alertname: SdpForwarderQueueDamaged
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, publisher: out}
            exp_annotations:
              summary: The queue of out on a has damaged blocks.
              description: Some points may have been lost. Run sudo sdp-forwarder admin verify, and check the disk.
              runbook: docs/runbook.md#the-queue-is-damaged
      - {eval_time: 200m, alertname: SdpForwarderQueueDamaged}

  # One of two senders stops. A third is refused once, and much later for good.
  - interval: 1m
    input_series:
      - series: sdp_forwarder_last_point_age_seconds{instance="a",input="kafka",sender="10.0.0.1"}
        values: 1x60
      - series: sdp_forwarder_last_point_age_seconds{instance="a",input="kafka",sender="10.0.0.2"}
        values: 0+60x60
      - series: sdp_forwarder_refused_requests_total{instance="a",input="kafka",reason="unauthorized"}
        values: 0 1x28 2+10x30
      - series: sdp_forwarder_certificate_expiry_timestamp_seconds{instance="a",file="listener.pem"}
        values: 2593800x60
    alert_rule_test:
      - {eval_time: 10m, alertname: SdpForwarderSenderSilent}
      - eval_time: 2m
        alertname: SdpForwarderSenderRefused
        exp_alerts: &refused
          - exp_labels: {severity: critical, instance: a, input: kafka, reason: unauthorized}
            exp_annotations:
              summary: The kafka input on a refused a sender (unauthorized).
              description: SDP loses refused points once its retries run out. Run sudo sdp-forwarder admin status to see who was refused, and why.
              runbook: docs/runbook.md#a-sender-is-refused
      - {eval_time: 20m, alertname: SdpForwarderSenderRefused}
      - {eval_time: 20m, alertname: SdpForwarderCertificateExpiring}
      - eval_time: 20m
        alertname: SdpForwarderSenderSilent
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, input: kafka, sender: 10.0.0.2}
            exp_annotations:
              summary: 10.0.0.2 has sent no point to a for over 15 minutes.
              description: Unless this peer has failed over, its points are being lost. Check that SDP runs there and can reach the forwarder.
              runbook: docs/runbook.md#no-points-arrive
      - {eval_time: 40m, alertname: SdpForwarderSenderRefused, exp_alerts: *refused}
      - eval_time: 40m
        alertname: SdpForwarderCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, file: listener.pem}
            exp_annotations:
              summary: The certificate listener.pem on a expires within 30 days, or has expired.
              description: Connections fail once it has expired, which can lose points. Replace the file. No reload is needed.
              runbook: docs/runbook.md#a-certificate-expires

  # From the fifth minute, the queue is full for 45 s at each poll, for an hour.
  - interval: 15s
    input_series:
      - series: sdp_forwarder_state{instance="a",publisher="out",state="full"}
        values: 0x19 1x2 0x16 1x2 0x16 1x2 0x16 1x2 0x16 1x2 0x16 1x2 0x16 1x2 0x16 1x2 0x16 1x2 0x16 1x2 0x16 1x2 0x16 1x2 0x16
      - series: sdp_forwarder_refused_requests_total{instance="a",input="kafka",reason="full"}
        values: 0x19 10+10x2 30x16 40+10x2 60x16 70+10x2 90x16 100+10x2 120x16 130+10x2 150x16 160+10x2 180x16 190+10x2 210x16 220+10x2 240x16 250+10x2 270x16 280+10x2 300x16 310+10x2 330x16 340+10x2 360x16
    alert_rule_test:
      - {eval_time: 4m, alertname: SdpForwarderRefusingPoints}
      - {eval_time: 4m, alertname: SdpForwarderSenderRefused}
      - eval_time: 6m
        alertname: SdpForwarderRefusingPoints
        exp_alerts: &full
          - exp_labels: {severity: critical, instance: a, publisher: out, state: full}
            exp_annotations:
              summary: The queue of out on a refused points (full).
              description: SDP loses refused points once its retries run out. Run sudo sdp-forwarder admin status, then make room or repair the disk.
              runbook: docs/runbook.md#the-queue-refuses-or-drops-points
      - {eval_time: 59m, alertname: SdpForwarderRefusingPoints, exp_alerts: *full}
      - eval_time: 9m
        alertname: SdpForwarderSenderRefused
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, input: kafka, reason: full}
            exp_annotations:
              summary: The kafka input on a refused a sender (full).
              description: SDP loses refused points once its retries run out. Run sudo sdp-forwarder admin status to see who was refused, and why.
              runbook: docs/runbook.md#a-sender-is-refused

  # A broker is away for half a minute. From the tenth minute it is there for one scrape in four.
  - interval: 15s
    input_series:
      - series: sdp_forwarder_healthy{instance="a"}
        values: 1x19 0 0 1x17 0x2 1 0x2 1 0x2 1 0x2 1 0x2 1 0x2 1
      - series: sdp_forwarder_unhealthy{instance="a",cause="retrying"}
        values: 0x19 1 1 0x17 1x2 0 1x2 0 1x2 0 1x2 0 1x2 0 1x2 0
    alert_rule_test:
      - {eval_time: 7m, alertname: SdpForwarderUnhealthy}
      - eval_time: 15m
        alertname: SdpForwarderUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cause: retrying}
            exp_annotations:
              summary: The forwarder on a is unhealthy (retrying).
              description: The runbook says for each cause whether points are being lost. Run sudo sdp-forwarder admin health to see what to do.
              runbook: docs/runbook.md#health-fails

  # Three old backlogs. One shrinks behind current points, one stands still behind them, and one shrinks in order.
  - interval: 1m
    input_series:
      - {series: 'sdp_forwarder_oldest_age_seconds{instance="a",publisher="shrinking"}', values: 14400+30x60}
      - {series: 'sdp_forwarder_live_delay_seconds{instance="a",publisher="shrinking"}', values: 1x60}
      - {series: 'sdp_forwarder_queued_points{instance="a",publisher="shrinking"}', values: 900000-1000x60}
      - {series: 'sdp_forwarder_oldest_age_seconds{instance="a",publisher="stuck"}', values: 14400+60x60}
      - {series: 'sdp_forwarder_live_delay_seconds{instance="a",publisher="stuck"}', values: 1x60}
      - {series: 'sdp_forwarder_queued_points{instance="a",publisher="stuck"}', values: 900000x60}
      - {series: 'sdp_forwarder_oldest_age_seconds{instance="a",publisher="in-order"}', values: 14400-30x60}
      - {series: 'sdp_forwarder_live_delay_seconds{instance="a",publisher="in-order"}', values: 14400-30x60}
      - {series: 'sdp_forwarder_queued_points{instance="a",publisher="in-order"}', values: 900000-1000x60}
    alert_rule_test:
      - eval_time: 50m
        alertname: SdpForwarderBacklogOld
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, publisher: stuck}
            exp_annotations:
              summary: Publisher stuck on a has points that have waited over 30 minutes.
              description: No points are lost until the queue is full. Run sudo sdp-forwarder admin status to see whether the backlog is shrinking.
              runbook: docs/runbook.md#the-backlog-is-old
          - exp_labels: {severity: warning, instance: a, publisher: in-order}
            exp_annotations:
              summary: Publisher in-order on a has points that have waited over 30 minutes.
              description: No points are lost until the queue is full. Run sudo sdp-forwarder admin status to see whether the backlog is shrinking.
              runbook: docs/runbook.md#the-backlog-is-old

  # A site that polls every five minutes. The first burst makes a roomy queue look short for a while.
  - interval: 1m
    input_series:
      - {series: 'sdp_forwarder_accepted_points_total{instance="small",input="kafka"}', values: 0+100x60}
      - {series: 'sdp_forwarder_outage_cover_seconds{instance="small",publisher="out"}', values: 3000x60}
      - {series: 'sdp_forwarder_accepted_points_total{instance="roomy",input="kafka"}', values: 0+100x60}
      - {series: 'sdp_forwarder_outage_cover_seconds{instance="roomy",publisher="out"}', values: 500+1000x4 2500+500x4 4000x50}
      - {series: 'sdp_forwarder_accepted_points_total{instance="reader",input="source"}', values: 0+100x60}
      - {series: 'sdp_forwarder_outage_cover_seconds{instance="reader",publisher="out"}', values: 60x60}
    alert_rule_test:
      - {eval_time: 6m, alertname: SdpForwarderOutageCoverShort}
      - eval_time: 35m
        alertname: SdpForwarderOutageCoverShort
        exp_alerts:
          - exp_labels: {severity: warning, instance: small, publisher: out}
            exp_annotations:
              summary: The queue of out on small has room for less than an hour of outage.
              description: No points are lost yet. Run sudo sdp-forwarder admin plan to see what max-bytes to set.
              runbook: docs/runbook.md#the-queue-is-short-of-room
