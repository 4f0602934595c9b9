apiVersion: v1
kind: Service
metadata:
  name: glioflow-s3
spec:
  selector: {app.kubernetes.io/name: glioflow-s3}
  ports: [{name: http, port: 9000}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: glioflow-s3
spec:
  serviceName: glioflow-s3
  selector:
    matchLabels: {app.kubernetes.io/name: glioflow-s3}
  volumeClaimTemplates:
    # Not `data`, the claim that holds MinIO's buckets in an upgraded namespace.
    - metadata: {name: seaweedfs}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 200Gi}
  template:
    metadata:
      labels: {app.kubernetes.io/name: glioflow-s3}
    spec:
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: main
          image: glioflow:0.1.0-s3
          env:
            - name: AWS_ACCESS_KEY_ID
              valueFrom:
                secretKeyRef: {name: glioflow, key: AWS_ACCESS_KEY_ID}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom:
                secretKeyRef: {name: glioflow, key: AWS_SECRET_ACCESS_KEY}
          ports: [{containerPort: 9000}]
          startupProbe:
            httpGet: {path: /healthz, port: 9000}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: 9000}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 9000}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: seaweedfs, mountPath: /data}
