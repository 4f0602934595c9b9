apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: glioflow
resources:
  - ../../base
images:
  - name: glioflow
    newName: registry.example.org/glioflow
configMapGenerator:
  - name: glioflow-params
    files: [params.yaml]
