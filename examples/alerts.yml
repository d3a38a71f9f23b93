# Prometheus alert rules for weir. The thresholds suit a commit every 30 s. docs/runbook.md says what to do for each.
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: up{job="weir"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "weir at {{ $labels.instance }} does not answer. The last line of its log says why."

      - alert: WeirTableFailed
        expr: weir_job_failed > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.location }} has stopped, and /healthz says why. The other tables go on."

      - alert: WeirUnhealthy
        expr: weir_failing_checks > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "weir at {{ $labels.instance }} fails a health check, which /healthz names."

      - alert: WeirNotCommitting
        expr: >-
          weir_last_commit_age_seconds > 600
          and on (instance, location) sum by (instance, location) (weir_source_lag_offsets) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.location }} has records to read, and has had no commit for 10 minutes."

      - alert: WeirFallingBehind
        expr: >-
          time() - weir_source_watermark_timestamp_seconds > 900
          and on (instance, location) sum by (instance, location) (weir_source_lag_offsets) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.location }} is over 15 minutes behind its topic. weir_stall_seconds may say why."

      - alert: WeirRejectingRecords
        expr: increase(weir_rejected_records_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Records for {{ $labels.location }} go to the dead letters."

      - alert: WeirLargeValuesMissing
        expr: increase(weir_unfilled_rows_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.location }} stores null for large values that it never got. Take a new snapshot."

      - alert: WeirCompactionBehind
        expr: weir_pending_plan_age_seconds > 3600 or increase(weir_plan_failures_total[30m]) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The plans of {{ $labels.location }} are not being finished. Run weir status."

      - alert: WeirSyncBehind
        expr: weir_sync_delay_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.target }} of {{ $labels.location }} is over 5 minutes behind. Run weir status."

      - alert: WeirMemoryOverCeiling
        expr: process_resident_memory_bytes > weir_memory_ceiling_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "weir at {{ $labels.instance }} is above its ceiling. Its records may be too large for its tasks."

      - alert: WeirStoreRetrying
        expr: rate(weir_store_retries_total[10m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The store throttles or fails the requests of {{ $labels.instance }}."

      - alert: WeirReaderBehind
        expr: weir_read_pending_commits > 0 and weir_read_issued_instant_delay_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The reader of {{ $labels.location }} is over 5 minutes behind, and the cleaner may overtake it."
