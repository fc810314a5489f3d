# promtool test rules prometheus-alerts.test.yml
rule_files: [prometheus-alerts.yml]
tests:
  - name: a failover raises only the lost instance's warning
    interval: 1m
    input_series:
      - {series: 'up{job="cdcPublisher", instance="a"}', values: 1x5 0x30}
      - {series: 'cdc_build_info{publisher="shop", instance="a"}', values: 1x5 stale}
      - {series: 'cdc_state{publisher="shop", instance="a", state="streaming"}', values: 1x5 stale}
      - {series: 'cdc_wal_margin_bytes{publisher="shop", instance="b"}', values: 9000x36}
      - {series: 'cdc_build_info{publisher="shop", instance="b"}', values: 1x36}
      - {series: 'cdc_state{publisher="shop", instance="b", state="streaming"}', values: 0x6 1x29}
      - {series: 'cdc_status{publisher="shop", instance="b"}', values: 0x6 1 0x28}
      - {series: 'cdc_failures_total{publisher="shop", instance="b"}', values: 0x6 2x29}
    promql_expr_test:
      - expr: &fired count by (alertname) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 30m
        exp_samples: [{labels: '{alertname="CdcInstanceDown"}', value: 1}]

  - name: a publisher that has vanished is critical
    interval: 1m
    input_series:
      - {series: 'cdc_build_info{publisher="shop"}', values: 1x5 stale}
      - {series: 'cdc_state{publisher="shop", state="streaming"}', values: 1x5 stale}
    promql_expr_test:
      - {expr: *fired, eval_time: 30m, exp_samples: [{labels: '{alertname="CdcNotPublishing"}', value: 1}]}

  - name: a long outage raises the rest
    interval: 1m
    input_series:
      - {series: 'cdc_status{publisher="shop"}', values: 1x15 2x20}
      - {series: 'cdc_wal_margin_bytes{publisher="shop"}', values: 5000-100x36}
      - {series: 'cdc_failures_total{publisher="shop"}', values: 0+5x36}
    promql_expr_test:
      - expr: *fired
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CdcStatusWarning"}', value: 1}
          - {labels: '{alertname="CdcStatusCritical"}', value: 1}
          - {labels: '{alertname="CdcSlotRunningOut"}', value: 1}
          - {labels: '{alertname="CdcRepeatedFaults"}', value: 1}
