name: CI
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}
jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v3
        with: {init-shell: none}
      - run: make lint test-offline
      - run: cargo package --locked
  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v7
      - uses: Swatinem/rust-cache@v2
      - run: make test-offline
  stock-images:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix: {engine: [docker, podman]}
    env: {RKIND_ENGINE: "${{ matrix.engine }}"}
    steps:
      - uses: actions/checkout@v7
      - uses: Swatinem/rust-cache@v2
      - run: sudo sysctl fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=524288
      - if: matrix.engine == 'podman'
        name: Prepare rootless Podman
        run: |
          sudo modprobe -a ip_tables iptable_nat ip6_tables ip6table_nat
          sudo loginctl enable-linger "$USER"
          XDG_RUNTIME_DIR=/run/user/$(id -u)
          export XDG_RUNTIME_DIR
          echo "XDG_RUNTIME_DIR=$XDG_RUNTIME_DIR" >>"$GITHUB_ENV"
          systemctl --user enable --now podman.socket
      - run: make test-clusters
      - name: The README's first commands, on the default image
        run: |
          cargo install --locked --debug --git "file://$PWD"
          cd "$(mktemp -d)"
          rkind init
          rkind apply -f cluster.yaml
          kubectl get nodes
