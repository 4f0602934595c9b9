apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app.kubernetes.io/name: glioflow-mlflow}
  ports: [{name: http, port: 5000}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: glioflow-mlflow
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: glioflow-mlflow}
  template:
    metadata:
      labels: {app.kubernetes.io/name: glioflow-mlflow}
    spec:
      containers:
        - name: main
          image: glioflow:0.1.0-mlflow
          workingDir: /tmp
          env:
            - {name: PGHOST, value: glioflow-postgres}
            - {name: PGUSER, value: mlflow}
            - {name: PGDATABASE, value: mlflow}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: glioflow-postgres, key: password}
            - {name: ARTIFACTS, value: "s3://mlflow"}
            - {name: AWS_ENDPOINT_URL, value: "http://glioflow-s3:9000"}
            - name: AWS_ACCESS_KEY_ID
              valueFrom:
                secretKeyRef: {name: glioflow, key: AWS_ACCESS_KEY_ID}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom:
                secretKeyRef: {name: glioflow, key: AWS_SECRET_ACCESS_KEY}
            - {name: MLFLOW_SERVER_ALLOWED_HOSTS, value: "mlflow:5000,localhost:*,127.0.0.1:*"}
            - {name: HOME, value: /tmp}
          ports: [{containerPort: 5000}]
          startupProbe:
            httpGet: {path: /health, port: 5000}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: 5000}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: 5000}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 2Gi}
