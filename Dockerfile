# "make dist" writes the same image without Docker; see packaging/image. A test keeps the two alike.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY . .
ARG TARGETARCH
ARG VERSION=devel
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    GOARCH=$TARGETARCH make build VERSION=$VERSION
RUN mkdir /empty && chmod 644 packaging/image/bridge.yaml

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/packaging/image/bridge.yaml /etc/msgbridge/bridge.yaml
COPY --from=build /empty /etc/msgbridge/conf.d
COPY --from=build /src/bin/bridge /usr/local/bin/bridge
COPY --from=build --chown=65532:65532 /empty /var/lib/msgbridge
ENV PATH=/usr/local/bin BRIDGE_DATA_DIR=/var/lib/msgbridge BRIDGE_USER=admin
USER 65532:65532
WORKDIR /etc/msgbridge
VOLUME /var/lib/msgbridge
EXPOSE 1883/tcp 5222/tcp 5672/tcp 61613/tcp 8080/tcp 8161/tcp
HEALTHCHECK --interval=10s --timeout=10s --start-period=5m0s --retries=3 CMD ["bridge","health"]
ENTRYPOINT ["bridge"]
CMD ["serve"]
