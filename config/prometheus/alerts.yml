# Prometheus alert rules for musterd's metrics. Name this file under `rule_files`.
#
# Every daemon on a job's hosts exports that job, so each rule takes the maximum over the daemons.
groups:
  - name: muster
    rules:
      # The suspects are in the labels, so a change of the diagnosis is a new alert.
      - alert: MusterJobStuck
        # Raise the limit if ranks wait longer than this for a checkpoint.
        expr: max by (name, step, attempt, user, cause, ranks, hosts) (muster_job_stuck_seconds) > 300
        labels:
          severity: critical
        annotations:
          summary: >-
            Job {{ $labels.name }} has been stuck for {{ $value | humanizeDuration }}
            {{- with $labels.cause }}: {{ . }}{{ end }}
            {{- with $labels.ranks }}, rank {{ . }}{{ end }}
            {{- with $labels.hosts }} on {{ . }}{{ end }}
          description: "`muster why JOB` has the evidence, and `muster abort JOB` ends the job."

      - alert: MusterRankSlow
        # A slow job may look stuck for a moment, which must not start the wait anew.
        expr: >-
          max by (name, step, attempt, user, ranks, hosts) (max_over_time(muster_job_slow_ranks[2m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.name }} is held back by rank {{ $labels.ranks }} on {{ $labels.hosts }}
          description: "`muster why JOB` says how much time each step loses."

      - alert: MusterHostBlamedRepeatedly
        # Three jobs or more, at least one in ten of the host's, and the latest within a day.
        expr: |
          max by (host) (
              sum without (cause) (muster_host_blamed_jobs) >= 3
            and
              sum without (cause) (muster_host_blamed_jobs) / muster_host_jobs >= 0.1
            and
              time() - muster_host_last_blamed_timestamp_seconds < 24 * 3600
          )
        labels:
          severity: warning
        annotations:
          summary: Host {{ $labels.host }} is blamed by {{ $value }} jobs
          description: "`muster hosts` has the causes, and `muster jobs --host HOST` the jobs."
