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
