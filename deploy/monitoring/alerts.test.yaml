# For `promtool test rules`: each alert is quiet while all is well, and fires once it is not.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="ebbtide"}', values: 1x10 0x60 }
    alert_rule_test:
      - { alertname: EbbtideDown, eval_time: 10m }
      - alertname: EbbtideDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: critical, job: ebbtide }
            exp_annotations:
              summary: It does not answer. Run `ebbtide doctor` on its machine.
  - interval: 1m
    input_series:
      - { series: 'ebbtide_stalled', values: 0x10 1x60 }
    alert_rule_test:
      - { alertname: EbbtideCannotWrite, eval_time: 10m }
      - alertname: EbbtideCannotWrite
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The controller cannot write its state, so no job starts. Make room on its disk, or mend its database.
  - interval: 1m
    input_series:
      - { series: 'ebbtide_cluster_file_refused', values: 0x10 1x60 }
    alert_rule_test:
      - { alertname: EbbtideClusterFileRefused, eval_time: 10m }
      - alertname: EbbtideClusterFileRefused
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The cluster file has a fault, and an earlier one is in force. `scontrol reconfigure` names the fault.
  - interval: 1m
    input_series:
      - { series: 'ebbtide_nodes{state="down"}', values: 0x10 2x60 }
      - { series: 'ebbtide_leader', values: 1x70 }
    alert_rule_test:
      - { alertname: EbbtideNodesDown, eval_time: 10m }
      - alertname: EbbtideNodesDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, state: down }
            exp_annotations:
              summary: Nodes are down. `sinfo -R` says why.
  - interval: 1m
    input_series:
      - { series: 'ebbtide_pass_seconds_total', values: 0+1x10 10+57x60 }
    alert_rule_test:
      - { alertname: EbbtideOverloaded, eval_time: 10m }
      - alertname: EbbtideOverloaded
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The controller spends most of its time on scheduling. See `sdiag`.
  - interval: 1m
    input_series:
      - { series: 'ebbtide_steering_prices_end_timestamp_seconds', values: 12000x70 }
    alert_rule_test:
      - { alertname: EbbtidePricesRunOut, eval_time: 10m }
      - alertname: EbbtidePricesRunOut
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: The known prices end within three hours, and no job is put off after that. See the log for why.
  - interval: 1m
    input_series:
      - { series: 'ebbtide_steering_working', values: 1x10 0x60 }
    alert_rule_test:
      - { alertname: EbbtideSteeringFails, eval_time: 10m }
      - alertname: EbbtideSteeringFails
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Steering does not reach its cluster. Slurm's held jobs start at their planned times. See `ebbtide steer status`.
  - interval: 1m
    input_series:
      - { series: 'ebbtide_steering_refused_changes_total', values: 0x10 0+1x60 }
    alert_rule_test:
      - { alertname: EbbtideSteeringRefused, eval_time: 10m }
      - alertname: EbbtideSteeringRefused
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Slurm keeps refusing changes. Run `ebbtide doctor --slurm` as the user who steers.
