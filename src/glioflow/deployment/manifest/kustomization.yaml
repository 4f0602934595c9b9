# k8s/base includes this folder. It lies in the package because the deploy step applies it too.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - inferenceservice.yaml
