# Flux applies the Cluster resources, waits for their Ready condition, and then deploys into one of them.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: fleet, namespace: default}
spec:
  url: https://git.example.com/fleet.git
  ref: {branch: main}
  interval: 1m
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: clusters, namespace: default}
spec:
  sourceRef: {kind: GitRepository, name: fleet}
  path: ./clusters
  targetNamespace: default
  prune: true
  wait: true
  interval: 10m
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: staging-apps, namespace: default}
spec:
  dependsOn: [{name: clusters}]
  sourceRef: {kind: GitRepository, name: fleet}
  path: ./apps
  kubeConfig:
    secretRef: {name: staging-kubeconfig} # the operator writes it
  prune: true
  interval: 10m
