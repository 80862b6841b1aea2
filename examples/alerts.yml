# Prometheus alerts for signoff. The thresholds are only a start: set your own.
groups:
  - name: signoff
    rules:
      - alert: SignoffCallInDoubt
        expr: signoff_calls_in_doubt > 0
        for: 5m
        annotations:
          summary: A write may or may not have happened. Find out, and decide it in `signoff pending`.
      - alert: SignoffCallLeftUnknown
        expr: increase(signoff_failed_calls_total{status="unknown"}[1h]) > 0
        annotations:
          summary: A run ended with nobody knowing whether a write happened. Check your own systems.
      - alert: SignoffRequestWaiting
        expr: signoff_oldest_request_age_seconds{kind="approval"} > 4 * 3600
        annotations:
          summary: An approval has waited four hours. `signoff pending` says for whom.
      - alert: SignoffRequestExpired
        expr: increase(signoff_decisions_total{decision="expired"}[1h]) > 0
        annotations:
          summary: Nobody decided a request in time. See `signoff decisions --since 1h`.
      - alert: SignoffRunsFailing
        # A direct call that a person denies, or a guard blocks, fails its run. That is no fault.
        expr: >
          sum by (tenant, agent) (increase(signoff_failures_total{code!~"denied|blocked"}[15m]))
          > 2 + 0.1 * sum by (tenant, agent) (increase(signoff_runs_total[15m]))
        annotations:
          summary: Over a tenth of the runs fail. See `signoff runs --status failed`.
      - alert: SignoffSpending
        expr: sum by (tenant) (increase(signoff_cost_dollars_total[1h])) > 50
        annotations:
          summary: Models cost over $50 in an hour.
      - alert: SignoffNoWorker
        expr: sum by (agent) (signoff_open_runs) > 0 unless on (agent) signoff_workers > 0
        for: 5m
        annotations:
          summary: An agent has open runs, and no worker hosts it. Run `signoff doctor`.
      - alert: SignoffDown
        expr: up{job="signoff"} == 0
        for: 5m
        annotations:
          summary: The gateway or the store does not answer, so the other alerts are blind.
