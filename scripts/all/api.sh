#!/bin/sh
# Fuzzes the HTTP API from its OpenAPI document with Schemathesis, on SQLite and PostgreSQL.
# For a longer run, set COUNTERFOIL_FUZZ_EXAMPLES, COUNTERFOIL_FUZZ_SEED and COUNTERFOIL_FUZZ_PHASES.
set -eu
cd "$(dirname "$0")/../.."
. scripts/lib.sh

python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
venv=$COUNTERFOIL_CACHE/schemathesis
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
export PATH="$venv/bin:$PATH"
pip install --quiet --disable-pip-version-check 'schemathesis==4.32.5' 'hypothesis==6.179.0'

cargo test --workspace --all-features --locked --test schemathesis
