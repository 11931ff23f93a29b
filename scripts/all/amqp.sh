#!/bin/sh
# Tests the RabbitMQ destination against a real broker.
set -eu
cd "$(dirname "$0")/../.."
. scripts/lib.sh

need rabbitmq-server:rabbitmq-server
cargo test --workspace --all-features --locked --test amqp
