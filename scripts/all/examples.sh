#!/bin/sh
# Lints and type-checks the examples in other languages, and runs each against PostgreSQL.
set -eu
cd "$(dirname "$0")/../.."
. scripts/lib.sh

need go:golang node:nodejs npm:npm javac:default-jdk-headless mvn:maven
python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
cache=$COUNTERFOIL_CACHE/examples
[ -x "$cache/python/bin/pip" ] || python3 -m venv "$cache/python"
export PATH="$cache/python/bin:$PATH"

(
    cd examples/python
    pip install --quiet --disable-pip-version-check --requirement requirements.txt
    ruff check --no-cache
    ruff format --no-cache --check
    mypy --strict --cache-dir "$cache/mypy" .
)
(
    cd examples/node
    npm ci --no-audit --no-fund
    npm run --silent lint
)
(
    cd examples/go
    gofmt main.go | diff main.go -
    go vet
)
(
    cd examples/java
    mvn --batch-mode --quiet checkstyle:check compile dependency:copy-dependencies
)
cargo test --workspace --all-features --locked --test languages
