# From the repository's root:
#   docker build -f deploy/docker/Dockerfile [--build-arg FLAVOR=cuda | --target exporter] .
ARG BASE=debian:13-slim

FROM ${BASE} AS source
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .

FROM source AS server-files
ARG FLAVOR=cpu
# Left empty, it follows the machine's cores and memory, which a builder's limits may not show.
ARG CMAKE_BUILD_PARALLEL_LEVEL
# Packages and compiled objects outlast a change to the source.
RUN --mount=type=cache,target=/root/.cache,sharing=locked \
    BOXSERVE_FLAVOR="$FLAVOR" ./run build \
    && deploy/docker/stage.sh "$FLAVOR" /opt/boxserve

FROM source AS exporter-files
RUN --mount=type=cache,target=/root/.cache,sharing=locked \
    deploy/docker/stage.sh exporter /opt/boxserve

FROM ${BASE} AS runtime
# A new named volume takes this folder's owner.
RUN install --directory --owner=65532 --group=65532 /models
ENV PATH=/opt/boxserve/bin:/usr/local/bin:/usr/bin:/bin HOME=/tmp
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532

# Holds Ultralytics, which is under the AGPL-3.0. The server's image does not.
FROM runtime AS exporter
COPY --from=exporter-files /opt/boxserve /opt/boxserve
# PyTorch asks for the user's name, and this user has none.
ENV USER=boxserve
ENTRYPOINT ["boxserve-models"]
CMD ["list"]

FROM runtime AS server
COPY --from=server-files /opt/boxserve /opt/boxserve
ENV BOXSERVE_MODELS=/models \
    BOXSERVE_GRPC=0.0.0.0:50051 \
    BOXSERVE_HTTP=0.0.0.0:8051 \
    BOXSERVE_METRICS=0.0.0.0:9051 \
    GRPC_DEFAULT_SSL_ROOTS_FILE_PATH=/opt/boxserve/share/boxserve/cacert.pem
# Some Kubernetes device plugins mount the driver at this path. NVIDIA_VISIBLE_DEVICES is left
# unset, or a container that asked for no GPU could see them all.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
EXPOSE 50051 8051 9051
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["boxserve-healthcheck"]
ENTRYPOINT ["boxserve"]
CMD ["serve"]
