#!/bin/sh
# Checks the systemd unit, the Dockerfile, the Compose file and the GitHub workflow, without running them.
set -eu
cd "$(dirname "$0")/../.."
. scripts/lib.sh

need systemd-analyze:systemd shellcheck:shellcheck npm:npm
need_conda actionlint=1.7 docker-compose=5.5

actionlint
npx --yes dockerfile-utils@0.16.3 lint deploy/docker/Dockerfile

compose() { docker-compose --env-file /dev/null --file deploy/docker/compose.yaml config --quiet; }
POSTGRES_PASSWORD=a NATS_TOKEN=b OPS_TOKEN=c compose
for secret in POSTGRES_PASSWORD NATS_TOKEN OPS_TOKEN; do
    if (export POSTGRES_PASSWORD=a NATS_TOKEN=b OPS_TOKEN=c && unset $secret && compose 2>/dev/null); then
        echo "The Compose file starts without $secret" >&2 && exit 1
    fi
done

# The checker wants the program to exist.
unit=$COUNTERFOIL_CACHE/counterfoil.service
sed 's|/usr/local/bin/counterfoil|/bin/true|' deploy/systemd/counterfoil.service >"$unit"
systemd-analyze verify --recursive-errors=no "$unit"
systemd-analyze security --offline=yes --threshold=20 "$unit" >/dev/null
