#!/bin/sh
# Lints and type-checks the console's script, and uses the console in Chromium.
set -eu
cd "$(dirname "$0")/../.."
. scripts/lib.sh

need chromium:chromium node:nodejs npm:npm sqlite3:sqlite3
# The binary that the other tests have built already.
cargo test --workspace --all-features --locked --test cli --no-run
cd crates/counterfoil-cli/tests/console
npm ci --no-audit --no-fund
npm run --silent lint
npm test --silent
