# For `promtool test rules`. test_alerts.py checks that a real daemon exports series like these.
rule_files:
  - ../../config/prometheus/alerts.yml
evaluation_interval: 1m

tests:
  - name: a job that two daemons see stuck alerts once, and a pause does not
    interval: 1m
    input_series:
      - series: muster_job_stuck_seconds{instance="n1",name="train",attempt="1",init="1",user="alice",cause="straggler",ranks="1",hosts="n2"}
        values: 0+60x7 stale
      - series: muster_job_stuck_seconds{instance="n2",name="train",attempt="1",init="1",user="alice",cause="straggler",ranks="1",hosts="n2"}
        values: 0+59x7 stale
      - series: muster_job_stuck_seconds{instance="n1",name="saving",attempt="1",init="1",user="bob",cause="straggler",ranks="0",hosts="n1"}
        values: 0+60x3 stale 0+60x3 stale
    alert_rule_test:
      - {alertname: MusterJobStuck, eval_time: 5m}
      - alertname: MusterJobStuck
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, name: train, attempt: "1", user: alice, cause: straggler, ranks: "1", hosts: n2}
            exp_annotations:
              summary: "Job train has been stuck for 7m 0s: straggler, rank 1 on n2"
              description: &stuck "`muster why JOB` has the evidence, and `muster abort JOB` ends the job."
      - {alertname: MusterJobStuck, eval_time: 8m}

  - name: a stuck job without a finding alerts too
    interval: 1m
    input_series:
      - series: muster_job_stuck_seconds{instance="n1",name="train",attempt="1"}
        values: "600"
    alert_rule_test:
      - alertname: MusterJobStuck
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical, name: train, attempt: "1"}
            exp_annotations: {summary: Job train has been stuck for 10m 0s, description: *stuck}

  - name: a rank that stays slow alerts despite a gap, and one that catches up does not
    interval: 1m
    input_series:
      - series: muster_job_slow_ranks{instance="n1",name="train",attempt="1",init="1",user="alice",cause="slow",ranks="5",hosts="n3"}
        values: 1x7 stale 1x10 stale
      - series: muster_job_slow_ranks{instance="n1",name="warming",attempt="1",init="1",user="bob",cause="slow",ranks="0",hosts="n1"}
        values: 1x9 stale
    alert_rule_test:
      - {alertname: MusterRankSlow, eval_time: 14m}
      - alertname: MusterRankSlow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, name: train, attempt: "1", user: alice, ranks: "5", hosts: n3}
            exp_annotations:
              summary: Job train is held back by rank 5 on n3
              description: "`muster why JOB` says how much time each step loses."
      - {alertname: MusterRankSlow, eval_time: 25m}

  # n2 is blamed three times for two causes, n3 in the same two jobs as two daemons see them, and n4
  # in three jobs of a hundred.
  - name: only a host that is blamed often and lately alerts
    interval: 1m
    input_series:
      - {series: 'muster_host_blamed_jobs{instance="n1",host="n2",cause="exited"}', values: 2x1500}
      - {series: 'muster_host_blamed_jobs{instance="n1",host="n2",cause="silent"}', values: 0x9 1x1490}
      - {series: 'muster_host_jobs{instance="n1",host="n2"}', values: 4x1500}
      - {series: 'muster_host_last_blamed_timestamp_seconds{instance="n1",host="n2"}', values: 0x9 600x1490}
      - {series: 'muster_host_blamed_jobs{instance="n1",host="n3",cause="exited"}', values: 2x1500}
      - {series: 'muster_host_jobs{instance="n1",host="n3"}', values: 2x1500}
      - {series: 'muster_host_last_blamed_timestamp_seconds{instance="n1",host="n3"}', values: 0x1500}
      - {series: 'muster_host_blamed_jobs{instance="n3",host="n3",cause="exited"}', values: 2x1500}
      - {series: 'muster_host_jobs{instance="n3",host="n3"}', values: 2x1500}
      - {series: 'muster_host_last_blamed_timestamp_seconds{instance="n3",host="n3"}', values: 0x1500}
      - {series: 'muster_host_blamed_jobs{instance="n1",host="n4",cause="exited"}', values: 3x1500}
      - {series: 'muster_host_jobs{instance="n1",host="n4"}', values: 100x1500}
      - {series: 'muster_host_last_blamed_timestamp_seconds{instance="n1",host="n4"}', values: 0x1500}
    alert_rule_test:
      - {alertname: MusterHostBlamedRepeatedly, eval_time: 9m}
      - alertname: MusterHostBlamedRepeatedly
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, host: n2}
            exp_annotations:
              summary: Host n2 is blamed by 3 jobs
              description: "`muster hosts` has the causes, and `muster jobs --host HOST` the jobs."
      - {alertname: MusterHostBlamedRepeatedly, eval_time: 24h20m}
