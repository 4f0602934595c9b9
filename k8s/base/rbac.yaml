# The account of the pipeline's runs. No other pod here gets a token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: glioflow-pipeline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: glioflow-pipeline
rules:
  # The deploy step. It creates by server-side apply, so `create` too is held to the name.
  - apiGroups: [serving.kserve.io]
    resources: [inferenceservices]
    resourceNames: [glioflow]
    verbs: [get, create, patch]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [glioflow-predictor]
    verbs: [get]
  # Argo's executor, and KFP's driver and launcher, which run under the same account.
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kfp-launcher]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [mlpipeline-minio-artifact]
    verbs: [get]
  - apiGroups: [pipelines.kubeflow.org]
    resources: [pipelines]
    verbs: [get]
  - apiGroups: [pipelines.kubeflow.org]
    resources: [runs]
    verbs: [get, list, update]
  - apiGroups: [pipelines.kubeflow.org]
    resources: [artifacts]
    verbs: [get, list, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: glioflow-pipeline
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: glioflow-pipeline}
subjects:
  - {kind: ServiceAccount, name: glioflow-pipeline}
---
# Multi-user KFP starts a run only if its creator has the verb `use` on the run's account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: glioflow-pipeline-user
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [glioflow-pipeline]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: glioflow-pipeline-user
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: glioflow-pipeline-user}
subjects:
  # The profile's account, whose token `glioflow run --on` and the console send.
  - {kind: ServiceAccount, name: default-editor}
  # The controller that creates each run of a schedule.
  - {kind: ServiceAccount, name: ml-pipeline-scheduledworkflow, namespace: kubeflow}
