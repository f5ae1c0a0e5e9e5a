# GitOps with no management cluster: a runner on the engine's machine applies the folder.
name: clusters
on:
  push: {branches: [main]}
concurrency: clusters
jobs:
  apply:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v7
      # Only clusters that were applied under this set's name are ever pruned.
      - run: rkind apply -f clusters --set "$GITHUB_REPOSITORY" --prune
