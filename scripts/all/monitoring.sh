#!/bin/sh
# Checks the alert rules, the dashboard's queries and the real output of /metrics with promtool.
set -eu
cd "$(dirname "$0")/../.."
. scripts/lib.sh

need promtool:prometheus
promtool check rules --lint-fatal deploy/prometheus/alerts.yml
promtool test rules deploy/prometheus/alerts.test.yml
cargo test --workspace --all-features --locked --test monitoring
