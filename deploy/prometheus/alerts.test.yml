# For `promtool test rules`. Each test lists all the alerts that fire after ten minutes.
rule_files: [alerts.yml]
tests:
  - name: short outages, young holes and an idle trail are quiet
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'up{job="counterfoil",instance="b"}'
        values: 0x20
      - series: 'counterfoil_database_up{job="counterfoil",instance="a",database="outbox"}'
        values: 1x8 0 0 1x10
      - series: 'counterfoil_destination_up{job="counterfoil",instance="a",destination="audit"}'
        values: 1x8 0 0 1x10
      - series: 'counterfoil_oldest_pending_seconds{job="counterfoil",instance="a",destination="audit",topic="audit"}'
        values: 0x8 60 120 0x10
      - series: 'counterfoil_outbox_events{job="counterfoil",instance="a",destination="audit",topic="audit",state="retryable_failure"}'
        values: 5x20
      - series: 'counterfoil_resent_total{job="counterfoil",instance="a",destination="audit"}'
        values: 7x20
      - series: 'counterfoil_trail_missing_events{job="counterfoil",instance="a"}'
        values: 3x20
      - series: 'counterfoil_trail_oldest_missing_seconds{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_trail_checkpoint_age_seconds{job="counterfoil",instance="a"}'
        values: 86400+60x20
      - series: 'counterfoil_watched_tables{job="counterfoil",instance="a",state="watching"}'
        values: 1x20
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []

  - name: every instance is down
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilDown"}', value: 1 }

  - name: nothing is scraped
    interval: 1m
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilDown"}', value: 1 }

  - name: a database is down
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_database_up{job="counterfoil",instance="a",database="trail"}'
        values: 0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilDatabaseDown"}', value: 1 }

  - name: an outage that two instances report alerts once
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_destination_up{job="counterfoil",instance="a",destination="audit"}'
        values: 0x20
      - series: 'counterfoil_destination_paused{job="counterfoil",instance="a",destination="audit"}'
        values: 0x20
      - series: 'counterfoil_oldest_pending_seconds{job="counterfoil",instance="a",destination="audit",topic="audit"}'
        values: 0+60x20
      - series: 'counterfoil_destination_up{job="counterfoil",instance="b",destination="audit"}'
        values: 0x20
      - series: 'counterfoil_destination_paused{job="counterfoil",instance="b",destination="audit"}'
        values: 0x20
      - series: 'counterfoil_oldest_pending_seconds{job="counterfoil",instance="b",destination="audit",topic="audit"}'
        values: 0+60x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilBacklogOld"}', value: 1 }
          - { labels: '{alertname="CounterfoilDestinationDown"}', value: 1 }
    alert_rule_test:
      - alertname: CounterfoilBacklogOld
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: counterfoil, destination: audit, topic: audit }
            exp_annotations: { summary: An event has waited 10m 0s for audit. }

  - name: a pause is quiet for an hour
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_destination_paused{job="counterfoil",instance="a",destination="audit"}'
        values: 1x20
      - series: 'counterfoil_destination_unowned{job="counterfoil",instance="a",destination="audit"}'
        values: 1x20
      - series: 'counterfoil_oldest_pending_seconds{job="counterfoil",instance="a",destination="audit",topic="audit"}'
        values: 600+60x20
      - series: 'counterfoil_oldest_unconfirmed_seconds{job="counterfoil",instance="a",destination="audit",topic="audit"}'
        values: 600+60x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []

  - name: a pause was forgotten
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_destination_paused{job="counterfoil",instance="a",destination="audit"}'
        values: 1x20
      - series: 'counterfoil_oldest_pending_seconds{job="counterfoil",instance="a",destination="audit",topic="audit"}'
        values: 3600+60x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilDestinationPaused"}', value: 1 }

  - name: a destination has no relay
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_destination_unowned{job="counterfoil",instance="a",destination="audit"}'
        values: 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilDestinationUnowned"}', value: 1 }

  - name: events need an operator
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_destination_halted{job="counterfoil",instance="a",destination="audit"}'
        values: 1x20
      - series: 'counterfoil_outbox_events{job="counterfoil",instance="a",destination="audit",topic="audit",state="dead_lettered"}'
        values: 1x20
      - series: 'counterfoil_inbox_messages{job="counterfoil",instance="a",consumer="warehouse",state="failed"}'
        values: 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilDestinationHalted"}', value: 1 }
          - { labels: '{alertname="CounterfoilDeadLetters"}', value: 1 }
          - { labels: '{alertname="CounterfoilInboxStuck"}', value: 1 }

  - name: a topic has no destination
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_oldest_pending_seconds{job="counterfoil",instance="a",destination="(none)",topic="(other)"}'
        values: 3600+60x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilTopicNotTaken"}', value: 1 }

  - name: a broker lost events
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_resent_total{job="counterfoil",instance="a",destination="audit"}'
        values: 0x5 30x14
      - series: 'counterfoil_oldest_unconfirmed_seconds{job="counterfoil",instance="a",destination="audit",topic="audit"}'
        values: 0+60x20
      - series: 'counterfoil_trail_oldest_missing_seconds{job="counterfoil",instance="a"}'
        values: 0+60x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilBrokerLostEvents"}', value: 1 }
          - { labels: '{alertname="CounterfoilUnconfirmed"}', value: 1 }
          - { labels: '{alertname="CounterfoilTrailIncomplete"}', value: 1 }

  - name: an input cannot read
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_input_up{job="counterfoil",instance="a",input="services"}'
        values: 0x20
      - series: 'counterfoil_consumer_up{job="counterfoil",instance="a",consumer="warehouse"}'
        values: 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilInputDown"}', value: 1 }

  - name: a consumer cannot read
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_input_up{job="counterfoil",instance="a",input="services"}'
        values: 1x20
      - series: 'counterfoil_consumer_up{job="counterfoil",instance="a",consumer="warehouse"}'
        values: 0x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilInputDown"}', value: 1 }

  - name: the trail was tampered with
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_trail_damaged{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_signer_up{job="counterfoil",instance="a"}'
        values: 0x20
      - series: 'counterfoil_trail_conflicts{job="counterfoil",instance="a"}'
        values: 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilTrailDamaged"}', value: 1 }
          - { labels: '{alertname="CounterfoilTrailUnsigned"}', value: 1 }
          - { labels: '{alertname="CounterfoilTrailConflict"}', value: 1 }

  - name: no signer runs
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_signer_up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_trail_oldest_unsigned_seconds{job="counterfoil",instance="a"}'
        values: 0+60x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilTrailUnsigned"}', value: 1 }

  - name: a watched table was altered
    interval: 1m
    input_series:
      - series: 'up{job="counterfoil",instance="a"}'
        values: 1x20
      - series: 'counterfoil_watched_tables{job="counterfoil",instance="a",state="stale"}'
        values: 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CounterfoilWatchBroken"}', value: 1 }
