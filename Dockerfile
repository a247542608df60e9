# Two images:
#   docker build --target fleet-controller --tag REGISTRY/fleet-controller:0.1.0 .
#   docker build --target fleet-agent --tag REGISTRY/fleet-agent:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p fleet-controller -p fleet-agent -p fleetctl

# The builds that the tests run against. Rendering depends on Helm's version, so change both places together.
FROM mambaorg/micromamba:2 AS renderers
RUN micromamba create --yes --prefix /tmp/renderers --override-channels --channel conda-forge \
    kubernetes-helm=4.2.0 kustomize=5.8.1

FROM debian:bookworm-slim AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/*
# Only /tmp is written to, and the charts mount a volume there.
ENV HOME=/tmp
USER 1000:1000

FROM base AS fleet-agent
COPY --from=renderers --chown=0:0 /tmp/renderers/bin/helm /tmp/renderers/bin/kustomize /usr/local/bin/
COPY --from=build /source/target/release/fleet-agent /usr/local/bin/
RUN helm version && kustomize version && fleet-agent --version
ENTRYPOINT ["fleet-agent"]

FROM base AS fleet-controller
COPY --from=build /source/target/release/fleet-controller /source/target/release/fleetctl /usr/local/bin/
RUN fleet-controller --version && fleetctl --version
ENTRYPOINT ["fleet-controller"]
