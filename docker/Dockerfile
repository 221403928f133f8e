# From the repository's root: docker build -f docker/Dockerfile -t rabl .

# BUILD_IMAGE needs Rust, a C compiler and CA certificates, and BASE_IMAGE a glibc no older than its.
ARG BUILD_IMAGE=rust:1-slim-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /out && strip /out/bin/* && mkdir -p /state/rabl

FROM ${BASE_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/ /usr/local/bin/
COPY --from=build --chown=10001:10001 /state/rabl /var/lib/rabl
# Mount a config file there, with data_dir = "/var/lib/rabl".
ENV RABL_CONFIG=/etc/rabl/rabl.toml
USER 10001:10001
VOLUME /var/lib/rabl
EXPOSE 8098 9098
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["rablctl", "health"]
CMD ["rabld"]
