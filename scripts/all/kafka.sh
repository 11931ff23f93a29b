#!/bin/sh
# Tests the Kafka transport against Apache Kafka, its Java client and Debezium's outbox router.
# Arguments go to the test binary.
set -eu
cd "$(dirname "$0")/../.."

scripts/setup
COUNTERFOIL_KAFKA_CLASSPATH=$(scripts/java-classpath kafka)
COUNTERFOIL_DEBEZIUM_CLASSPATH=$(scripts/java-classpath debezium)
export COUNTERFOIL_KAFKA_CLASSPATH COUNTERFOIL_DEBEZIUM_CLASSPATH
# The tests mostly wait, so more of them run at once than there are cores.
cargo test --workspace --all-features --locked --test kafka -- --test-threads 20 "$@"
