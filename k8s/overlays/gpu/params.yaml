# The console's settings. Copy them to the workspace from which you start runs.
state_uri: s3://glioflow/state
tracking_uri: http://mlflow:5000
cluster:
  image: registry.example.org/glioflow:0.1.0
  s3_endpoint: http://glioflow-s3:9000
  namespace: glioflow
  service_account: glioflow-pipeline
  kserve: true
  gpus: 1
  cpus: 4
  memory: 16Gi
