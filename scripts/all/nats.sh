#!/bin/sh
# Runs the NATS tests again on a current release, then on a cluster of three, and has
# the CloudEvents SDK for Go read what we send. Both programs are built with Go 1.26 or later.
set -eu
cd "$(dirname "$0")/../.."
. scripts/lib.sh

version=v2.14.9
reader=crates/counterfoil/tests/nats_current/reader

need go:golang-go
export GOBIN="$COUNTERFOIL_CACHE/nats-$version"
[ -x "$GOBIN/nats-server" ] || go install "github.com/nats-io/nats-server/v2@$version"
gofmt -d "$reader" | (! grep .)
go -C "$reader" vet
go -C "$reader" install

export PATH="$GOBIN:$PATH"
cargo test --workspace --all-features --locked --test transports nats::
cargo test --workspace --all-features --locked --test nats_current
