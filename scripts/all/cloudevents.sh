#!/bin/sh
# Sends webhooks to a receiver built on the official CloudEvents SDK for Python.
set -eu
cd "$(dirname "$0")/../.."
. scripts/lib.sh

python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
venv=$COUNTERFOIL_CACHE/cloudevents
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
export PATH="$venv/bin:$PATH"
pip install --quiet --disable-pip-version-check 'cloudevents==2.2.*' ruff

ruff check --no-cache crates/counterfoil/tests/cloudevents
ruff format --no-cache --check crates/counterfoil/tests/cloudevents
cargo test --workspace --all-features --locked --test cloudevents
