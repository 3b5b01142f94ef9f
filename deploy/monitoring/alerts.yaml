# Prometheus alert rules. They expect the names of the scrape jobs to begin with "ebbtide".
groups:
  - name: ebbtide
    rules:
      - alert: EbbtideDown
        expr: up{job=~"ebbtide.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: It does not answer. Run `ebbtide doctor` on its machine.
      - alert: EbbtideCannotWrite
        expr: ebbtide_stalled == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The controller cannot write its state, so no job starts. Make room on its disk, or mend its database.
      - alert: EbbtideClusterFileRefused
        expr: ebbtide_cluster_file_refused == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The cluster file has a fault, and an earlier one is in force. `scontrol reconfigure` names the fault.
      - alert: EbbtideNodesDown
        expr: ebbtide_nodes{state="down"} > 0 and on (instance) ebbtide_leader == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Nodes are down. `sinfo -R` says why.
      - alert: EbbtideOverloaded
        expr: rate(ebbtide_pass_seconds_total[5m]) > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The controller spends most of its time on scheduling. See `sdiag`.
      - alert: EbbtidePricesRunOut
        expr: (ebbtide_prices_end_timestamp_seconds or ebbtide_steering_prices_end_timestamp_seconds) - time() < 3 * 3600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The known prices end within three hours, and no job is put off after that. See the log for why.
      - alert: EbbtideSteeringFails
        expr: ebbtide_steering_working == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Steering does not reach its cluster. Slurm's held jobs start at their planned times. See `ebbtide steer status`.
      - alert: EbbtideSteeringRefused
        expr: increase(ebbtide_steering_refused_changes_total[10m]) > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: Slurm keeps refusing changes. Run `ebbtide doctor --slurm` as the user who steers.
