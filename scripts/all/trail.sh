#!/bin/sh
# Checks the trail's formats with code that shares nothing with it: the Python verifier in examples/,
# and Go's sumdb packages.
set -eu
cd "$(dirname "$0")/../.."
. scripts/lib.sh

python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
need go:golang-go
venv=$COUNTERFOIL_CACHE/trail
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
export PATH="$venv/bin:$PATH"
pip install --quiet --disable-pip-version-check cryptography mypy ruff

ruff check --no-cache examples/verify_export.py
ruff format --no-cache --check examples/verify_export.py
mypy --strict --cache-dir "$venv/mypy" examples/verify_export.py
(
    cd crates/counterfoil-cli/tests/formats/sumdb
    if gofmt -d . | grep .; then exit 1; fi
    go vet .
    go build -o "$venv/bin/sumdb-check" .
)
cargo test --workspace --all-features --locked --test formats
