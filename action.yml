name: rkind
description: Installs rkind and makes a Kubernetes cluster match a manifest
inputs:
  manifest:
    description: A manifest, a kind config or a folder of them. Without one, the cluster has one node.
    default: ""
  version:
    description: The release of rkind, such as v0.1.0. The default is the action's own ref.
    default: ""
  as-kind:
    description: Also put rkind on PATH under the name `kind`
    default: "false"
runs:
  using: composite
  steps:
    - shell: bash
      env:
        RELEASE: ${{ github.server_url }}/${{ github.action_repository }}/releases/download/${{ inputs.version || github.action_ref }}
        AS_KIND: ${{ inputs.as-kind }}
        MANIFEST: ${{ inputs.manifest }}
      run: |
        bin=$RUNNER_TEMP/rkind archive=rkind-$(uname -m)-unknown-linux-musl.tar.gz
        mkdir -p "$bin"
        (cd "$bin" && curl -fsSL -O "$RELEASE/$archive" -O "$RELEASE/SHA256SUMS" && sha256sum --ignore-missing -c SHA256SUMS && tar -xf "$archive" rkind)
        if [[ $AS_KIND == true ]]; then ln -sf rkind "$bin/kind"; fi
        echo "$bin" >>"$GITHUB_PATH"
        if [[ -n $MANIFEST ]]; then "$bin/rkind" apply -f "$MANIFEST"; else "$bin/rkind" create cluster --retain; fi
