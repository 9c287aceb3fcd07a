# The image that config/kubernetes names. After ./dev package --all:
#   docker build -t muster:0.1.0 -f Dockerfile dist
FROM debian:12-slim
ARG TARGETARCH
COPY muster_*_${TARGETARCH}.deb /tmp/
RUN apt-get update && \
    apt-get install -y --no-install-recommends /tmp/muster_*.deb libfabric1 ibverbs-providers && \
    rm -rf /tmp/muster_*.deb /var/lib/apt/lists/*
CMD ["musterd"]
