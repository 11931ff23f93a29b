#!/bin/sh
# Checks the manual against the binary, and runs its snippets on a throwaway PostgreSQL.
set -eu
cd "$(dirname "$0")/../.."
. scripts/lib.sh

python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
need pg_virtualenv:postgresql openssl:openssl
venv=$COUNTERFOIL_CACHE/manual
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
export PATH="$venv/bin:$PATH"
pip install --quiet --disable-pip-version-check pytest ruff

tests=crates/counterfoil-cli/tests/manual
ruff check --no-cache $tests
ruff format --no-cache --check $tests
if [ -z "${COUNTERFOIL:-}" ]; then
    cargo test --workspace --all-features --locked --test cli --no-run
    export COUNTERFOIL="${CARGO_TARGET_DIR:-target}/debug/counterfoil"
fi
pg_virtualenv -t -i --auth=trust -o fsync=on python -B -m pytest --quiet -p no:cacheprovider $tests "$@"
