# For `promtool test rules`: the alerts fire when they should, and only then.
rule_files: [../monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: sdp_forwarder_accepted_points_total{input="kafka"}
        values: 0+100x30 3000x30
      - series: sdp_forwarder_accepted_points_total{input="http"}
        values: 0x61
      - series: sdp_forwarder_dead_letters_total{publisher="out"}
        values: 0x40 1x20
    alert_rule_test:
      - {eval_time: 30m, alertname: SdpForwarderInputSilent}
      - {eval_time: 30m, alertname: SdpForwarderDeadLettersGrowing}
      - eval_time: 55m
        alertname: SdpForwarderInputSilent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: No point has arrived for 15 minutes.}
      - eval_time: 45m
        alertname: SdpForwarderDeadLettersGrowing
        exp_alerts:
          - exp_labels: {severity: warning, publisher: out}
            exp_annotations: {summary: out has new dead letters.}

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
            exp_annotations: {summary: The queue of out had damaged blocks; check the disk.}
      - {eval_time: 200m, alertname: SdpForwarderQueueDamaged}

  # One of two senders stops. A third is refused once, and later for good.
  - interval: 1m
    input_series:
      - series: sdp_forwarder_last_point_age_seconds{input="kafka",sender="10.0.0.1"}
        values: 1x60
      - series: sdp_forwarder_last_point_age_seconds{input="kafka",sender="10.0.0.2"}
        values: 0+60x60
      - series: sdp_forwarder_refused_requests_total{input="kafka",reason="unauthorized"}
        values: 0 1x28 2+10x30
      - series: sdp_forwarder_certificate_expiry_timestamp_seconds{file="listener.pem"}
        values: 2593800x60
    alert_rule_test:
      - {eval_time: 10m, alertname: SdpForwarderSenderSilent}
      - {eval_time: 4m, alertname: SdpForwarderSenderRefused}
      - {eval_time: 20m, alertname: SdpForwarderCertificateExpiring}
      - eval_time: 20m
        alertname: SdpForwarderSenderSilent
        exp_alerts:
          - exp_labels: {severity: warning, input: kafka, sender: 10.0.0.2}
            exp_annotations: {summary: 10.0.0.2 has sent no point for 15 minutes.}
      - eval_time: 40m
        alertname: SdpForwarderSenderRefused
        exp_alerts:
          - exp_labels: {severity: critical, input: kafka, reason: unauthorized}
            exp_annotations: {summary: The kafka input keeps refusing a sender (unauthorized); admin status says who.}
      - eval_time: 40m
        alertname: SdpForwarderCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, file: listener.pem}
            exp_annotations: {summary: "listener.pem expires within 30 days, or has expired."}
