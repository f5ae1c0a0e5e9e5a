# The operator's image: one static binary.
FROM docker.io/library/rust:1 AS build
WORKDIR /src
COPY . .
# With a target named, the flag does not reach the macros, which cannot be static.
RUN RUSTFLAGS=-Ctarget-feature=+crt-static cargo install --locked --path . --root /out --target host-tuple

# A release replaces this stage with its own binaries.
FROM scratch AS binaries
ARG TARGETARCH
COPY --from=build /out/bin/rkind /$TARGETARCH/

FROM scratch
ARG TARGETARCH
COPY --from=binaries /$TARGETARCH/rkind /rkind
USER 65532:65532
ENTRYPOINT ["/rkind"]
CMD ["operator"]
