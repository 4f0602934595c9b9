# Apply an overlay, not this directory: the overlays add the namespace and the console's settings.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - network.yaml
  - postgres.yaml
  - s3.yaml
  - mlflow.yaml
  - console.yaml
  - ../../src/glioflow/deployment/manifest
patches:
  - path: restricted.yaml
    target: {kind: Deployment|StatefulSet}
