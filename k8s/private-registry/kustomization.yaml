# Pulls the services' images with the secret glioflow-registry. Add it to an overlay with
# `components: [../../private-registry]`, and set cluster.image_pull_secret for the tasks.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment|StatefulSet}
    patch: |
      - {op: add, path: /spec/template/spec/imagePullSecrets, value: [{name: glioflow-registry}]}
  - target: {kind: InferenceService}
    patch: |
      - {op: add, path: /spec/predictor/imagePullSecrets, value: [{name: glioflow-registry}]}
