name: Release
on:
  push: {tags: ["v*"]}
permissions: {contents: read}
jobs:
  binaries:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {runner: macos-15, target: x86_64-apple-darwin}
          - {runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    env: {TARGET: "${{ matrix.target }}"}
    steps:
      - uses: actions/checkout@v7
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y musl-tools
      - run: |
          rustup target add "$TARGET"
          cargo build --release --locked --target "$TARGET"
          tar -czf "rkind-$TARGET.tar.gz" LICENSE -C "target/$TARGET/release" rkind
      - uses: actions/upload-artifact@v7
        with: {name: "${{ matrix.target }}", path: rkind-*.tar.gz}
  publish:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env: {GH_TOKEN: "${{ github.token }}"}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with: {path: dist, merge-multiple: true}
      - uses: docker/setup-buildx-action@v4
      - name: Publish the operator's image and the chart
        run: |
          version=${GITHUB_REF_NAME#v} image=ghcr.io/${GITHUB_REPOSITORY,,}
          for pair in x86_64:amd64 aarch64:arm64; do
            mkdir -p "prebuilt/${pair#*:}"
            tar -xf "dist/rkind-${pair%:*}-unknown-linux-musl.tar.gz" -C "prebuilt/${pair#*:}" rkind
          done
          docker login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx build --push --platform linux/amd64,linux/arm64 --build-context binaries=prebuilt -t "$image:$version" .
          yq -i ".image.repository = \"$image\"" charts/rkind/values.yaml
          helm package charts/rkind --version "$version" --app-version "$version" -d dist
          helm push dist/*.tgz "oci://$image/charts"
      - name: Publish the release
        run: |
          prebuilt/amd64/rkind schema >dist/rkind.schema.json
          prebuilt/amd64/rkind man man && tar -czf dist/rkind-man.tar.gz man
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --notes-file CHANGELOG.md SHA256SUMS dist/*
