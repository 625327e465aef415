# Prometheus alert rules for services that call `Seawall::record_metrics`.
groups:
  - name: seawall
    rules:
      - alert: SeawallCircuitOpen
        expr: sum by (job, dependency, operation) (seawall_circuits{state=~"open|half-open"}) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has stopped calling {{ $labels.dependency }} {{ $labels.operation }}"

      - alert: SeawallCallsFailing
        expr: >
          sum by (job, dependency) (rate(seawall_calls_total{outcome!~"success|degraded"}[5m]))
          / sum by (job, dependency) (rate(seawall_calls_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 5% of the calls from {{ $labels.job }} to {{ $labels.dependency }} fail"

      - alert: SeawallShedding
        expr: sum by (job, dependency) (rate(seawall_refusals_total{reason=~"bulkhead-full|rate-limited"}[5m])) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has more work for {{ $labels.dependency }} than it can take"

      - alert: SeawallRetryBudgetEmpty
        expr: sum by (job, dependency) (rate(seawall_give_ups_total{reason="budget"}[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.dependency }} fails too often for {{ $labels.job }} to retry"

      - alert: SeawallDegraded
        expr: sum by (job, dependency, rung) (rate(seawall_fallbacks_total[5m])) > 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.rung }} has been answering for {{ $labels.dependency }} in {{ $labels.job }}"

      - alert: SeawallPolicyRejected
        expr: >
          increase(seawall_policy_loads_total{outcome="rejected"}[15m]) > 0
          unless ignoring (outcome) increase(seawall_policy_loads_total{outcome="success"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} refused a new policy file, and runs on the last good one"

      - alert: SeawallKeysExhausted
        expr: sum by (job, dependency) (rate(seawall_keys_exhausted_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Some calls from {{ $labels.job }} to {{ $labels.dependency }} have no circuit; raise max_keys"

  # For services that also call `record_metrics` on a ledger or an outbox. Every replica reports the
  # same store, so these take the maximum and not the sum.
  - name: seawall-durable
    rules:
      - alert: SeawallStoreDown
        expr: seawall_ledger_store_up == 0 or seawall_outbox_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} cannot reach its store, and refuses keyed writes and new letters"

      - alert: SeawallUnknownKeys
        expr: max by (job) (seawall_ledger_oldest_unknown_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has writes that may have been applied; run seawall ledger list --state unknown"

      - alert: SeawallOutboxLate
        expr: max by (job, queue) (seawall_outbox_oldest_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A letter in {{ $labels.queue }} of {{ $labels.job }} has waited for over 15 minutes"

      - alert: SeawallOutboxNearlyFull
        expr: >
          sum by (job, queue) (max by (job, queue, state) (seawall_outbox_letters))
          / min by (job, queue) (seawall_outbox_capacity) >= 0.9
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.queue }} of {{ $labels.job }} will soon refuse new letters"

      - alert: SeawallLettersParked
        expr: max by (job, queue, state) (seawall_outbox_letters{state=~"dead|review"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.queue }} of {{ $labels.job }} needs an operator; run seawall outbox list --state {{ $labels.state }}"
