# The operator's image: one static binary.
FROM docker.io/library/rust:1-alpine AS build
RUN apk add --no-cache build-base
WORKDIR /src
COPY . .
RUN cargo build --release --locked

# A release replaces this stage with its own binaries.
FROM scratch AS binaries
ARG TARGETARCH
COPY --from=build /src/target/release/rkind /$TARGETARCH/

FROM scratch
ARG TARGETARCH
COPY --from=binaries /$TARGETARCH/rkind /rkind
USER 65532:65532
ENTRYPOINT ["/rkind"]
CMD ["operator"]
