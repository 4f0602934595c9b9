# These select glioflow's pods alone, since the namespace may hold others.
# `kubectl port-forward` is not subject to them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: glioflow-closed
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: glioflow}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: glioflow-postgres
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: glioflow-postgres}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: glioflow-mlflow}
      ports: [{port: 5432}]
---
# MLflow has no login, so this is all that protects the registry.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: glioflow-stores
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [glioflow-mlflow, glioflow-s3]}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: glioflow}
      ports: [{port: 5000}, {port: 9000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: glioflow-predictor
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: glioflow-predictor}
  ingress:
    - from:
        - podSelector: {}
      ports: [{port: 8080}]
---
# Tasks and the console are left out: they call KFP, and data and webhooks may be anywhere.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: glioflow-egress
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [glioflow-mlflow, glioflow-postgres, glioflow-predictor, glioflow-s3]
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: glioflow}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
