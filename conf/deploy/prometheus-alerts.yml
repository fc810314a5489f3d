# For `rule_files`. The first rule expects the scrape job to be named cdcPublisher.
# Standbys and the instance that publishes share the label `publisher`.
groups:
  - name: cdcPublisher
    rules:
      - alert: CdcInstanceDown
        expr: up{job="cdcPublisher"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: CdcNotPublishing
        # A publisher whose instances are all gone has no series left, so this looks back a day.
        expr: >-
          count by (publisher) (last_over_time(cdc_build_info[1d]))
          unless on (publisher) (cdc_state{state="streaming"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No instance of {{ $labels.publisher }} is streaming, and its slot holds WAL"

      - alert: CdcStatusCritical
        expr: max by (publisher) (cdc_status) == 2
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.publisher }} is critical: `cdcPublisher status` says why"

      - alert: CdcStatusWarning
        expr: max by (publisher) (cdc_status) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.publisher }} has a warning: `cdcPublisher status` says which"

      - alert: CdcSlotRunningOut
        expr: count by (publisher) (predict_linear(cdc_wal_margin_bytes[30m], 3600) < 0 and cdc_wal_margin_bytes)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "At this rate the database gives up the slot of {{ $labels.publisher }} within an hour"

      - alert: CdcRepeatedFaults
        expr: sum by (publisher) (increase(cdc_failures_total[30m])) > 20
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.publisher }} keeps being interrupted: `cdcPublisher stats` shows the last error"
