# From the root of the checkout: docker build --file deploy/docker/Dockerfile --tag counterfoil .

FROM rust:1.94-bookworm AS build
# "kafka" adds Kafka to the default features.
ARG FEATURES=""
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo install --locked --path crates/counterfoil-cli --features "$FEATURES" --root /out

FROM debian:bookworm-slim
# curl is for health checks, and libssl3 for Kafka.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 counterfoil \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/counterfoil --shell /usr/sbin/nologin counterfoil \
    && install --directory --owner 10001 --group 10001 --mode 700 /var/lib/counterfoil
COPY --from=build /out/bin/counterfoil /usr/local/bin/counterfoil

USER 10001:10001
# The config is read from here, and the signing key and its last checkpoint are kept here.
WORKDIR /var/lib/counterfoil
VOLUME /var/lib/counterfoil
EXPOSE 7171
ENTRYPOINT ["counterfoil"]
CMD ["run"]
