# From the root of the checkout:  docker build -f conf/deploy/Dockerfile -t cdc-publisher .

FROM rust:1-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock build.rs ./
COPY src src
RUN cargo build --release --locked && strip target/release/cdcPublisher

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/cdcPublisher cdc \
    && install -d -o cdc -g cdc /var/lib/cdcPublisher/checkpoint
COPY --from=build /source/target/release/cdcPublisher /usr/local/bin/
USER 10001:10001
# Mount the settings at conf/cdcPublisher.toml below this, and every command finds them.
WORKDIR /var/lib/cdcPublisher
EXPOSE 8686
# A warning is no reason to replace the container.
HEALTHCHECK CMD ["sh", "-c", "cdcPublisher status; [ $? -le 1 ]"]
ENTRYPOINT ["cdcPublisher"]
CMD ["start"]
