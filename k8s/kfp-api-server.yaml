# A patch for KFP's API server, which refuses a run whose service account is not in this list:
#   kubectl -n kubeflow patch deployment ml-pipeline --patch-file k8s/kfp-api-server.yaml
# It replaces the list, so add the accounts that are already in it, separated by commas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ml-pipeline
spec:
  template:
    spec:
      containers:
        - name: ml-pipeline-api-server
          env:
            - name: ALLOWEDSERVICEACCOUNTS
              value: glioflow-pipeline
              valueFrom: null
