apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: clusters, namespace: argocd}
spec:
  project: default
  source: {repoURL: "https://git.example.com/fleet.git", targetRevision: main, path: clusters}
  destination: {server: "https://kubernetes.default.svc", namespace: default}
  syncPolicy:
    automated: {prune: true}
---
# Argo CD reads a custom resource's conditions only through a script. Merge this into its ConfigMap.
apiVersion: v1
kind: ConfigMap
metadata: {name: argocd-cm, namespace: argocd}
data:
  resource.customizations.health.rkind.dev_Cluster: |
    local health = {status = "Progressing"}
    if obj.status == nil or obj.status.observedGeneration ~= obj.metadata.generation then return health end
    for _, condition in ipairs(obj.status.conditions or {}) do
      health.message = condition.message
      if condition.type == "Ready" and condition.status == "True" then health.status = "Healthy" end
      if condition.type == "Stalled" then health.status = "Degraded" end
      if condition.reason == "Stopped" or condition.reason == "Suspended" then health.status = "Suspended" end
    end
    return health
