# Give each database a scrape job of its own, whose name starts with "counterfoil".
# docs/runbook.md tells what to do about each alert.
groups:
  - name: counterfoil
    rules:
      - alert: CounterfoilDown
        expr: >-
          max by (job) (up{job=~"counterfoil.*"}) == 0
          or absent(up{job=~"counterfoil.*"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No instance answers a scrape."

      - alert: CounterfoilDatabaseDown
        expr: counterfoil_database_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read the {{ $labels.database }} database."

      - alert: CounterfoilBacklogOld
        expr: >-
          max without (instance) (counterfoil_oldest_pending_seconds{destination!="(none)"}) > 300
          unless on (job, destination) counterfoil_destination_paused == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "An event has waited {{ $value | humanizeDuration }} for {{ $labels.destination }}."

      - alert: CounterfoilDestinationDown
        expr: max without (instance) (counterfoil_destination_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.destination }} is unavailable, and its events wait."

      - alert: CounterfoilDestinationUnowned
        expr: >-
          max without (instance) (counterfoil_destination_unowned) == 1
          unless on (job, destination) counterfoil_destination_paused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No relay serves {{ $labels.destination }}."

      - alert: CounterfoilDestinationPaused
        expr: >-
          max without (instance) (counterfoil_oldest_pending_seconds) > 3600
          and on (job, destination) counterfoil_destination_paused == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.destination }} is paused or disabled, and its events pile up."

      - alert: CounterfoilDestinationHalted
        expr: max without (instance) (counterfoil_destination_halted) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "An event that {{ $labels.destination }} is owed was deleted."

      - alert: CounterfoilDeadLetters
        expr: max without (instance) (counterfoil_outbox_events{state=~"failed|dead_lettered"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} events for {{ $labels.destination }} are {{ $labels.state }}."

      - alert: CounterfoilTopicNotTaken
        expr: max without (instance) (counterfoil_oldest_pending_seconds{destination="(none)"}) > 3600
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Events are staged in a topic that no destination takes."

      - alert: CounterfoilUnconfirmed
        expr: >-
          max without (instance) (counterfoil_oldest_unconfirmed_seconds) > 300
          unless on (job, destination) counterfoil_destination_paused == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The trail has not confirmed what {{ $labels.destination }} acknowledged."

      - alert: CounterfoilBrokerLostEvents
        expr: sum without (instance) (increase(counterfoil_resent_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.destination }} lost events that it had acknowledged."

      - alert: CounterfoilInputDown
        expr: max without (instance) (counterfoil_input_up or counterfoil_consumer_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.input }}{{ $labels.consumer }} cannot read from its broker."

      - alert: CounterfoilInboxStuck
        expr: max without (instance) (counterfoil_inbox_messages{state=~"failed|dead_lettered"}) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} messages for {{ $labels.consumer }} are {{ $labels.state }}."

      - alert: CounterfoilTrailIncomplete
        expr: max without (instance) (counterfoil_trail_oldest_missing_seconds) > 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The trail lacks events."

      - alert: CounterfoilTrailConflict
        expr: max without (instance) (counterfoil_trail_conflicts) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} events came with the identity of another."

      - alert: CounterfoilTrailDamaged
        expr: max without (instance) (counterfoil_trail_damaged) == 1
        labels: { severity: critical }
        annotations:
          summary: "The trail does not start with what was signed."

      - alert: CounterfoilTrailUnsigned
        expr: >-
          max without (instance) (counterfoil_trail_oldest_unsigned_seconds) > 300
          or max without (instance) (counterfoil_signer_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The trail is not being signed."

      - alert: CounterfoilWatchBroken
        expr: max without (instance) (counterfoil_watched_tables{state!="watching"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The triggers of {{ $value }} watched tables are {{ $labels.state }}."
