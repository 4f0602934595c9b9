# The CPU overlay on a two-core node, where the predictor's request would leave no core for a task.
# During a rollout, two predictor pods must fit beside the services (850m) and deploy (1 core).
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../k8s/overlays/cpu
patches:
  - target: {kind: InferenceService}
    patch: |
      - {op: replace, path: /spec/predictor/containers/0/resources/requests/cpu, value: 50m}
