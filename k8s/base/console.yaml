apiVersion: v1
kind: Service
metadata:
  name: glioflow-console
spec:
  selector: {app.kubernetes.io/name: glioflow-console}
  ports: [{name: http, port: 8050}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: glioflow-console
spec:
  serviceName: glioflow-console
  selector:
    matchLabels: {app.kubernetes.io/name: glioflow-console}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
  template:
    metadata:
      labels: {app.kubernetes.io/name: glioflow-console}
    spec:
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: main
          image: glioflow:0.1.0
          args:
            - ui
            - --host=0.0.0.0
            - --console-only
            - --on=http://ml-pipeline.kubeflow:8888
          env:
            - {name: GLIOFLOW_WORKSPACE, value: /workspace}
            - {name: AWS_ENDPOINT_URL, value: "http://glioflow-s3:9000"}
            - {name: DVC_SITE_CACHE_DIR, value: /tmp/dvc}
            - name: GLIOFLOW_KUBEFLOW_TOKEN
              valueFrom:
                secretKeyRef: {name: glioflow-kubeflow, key: token, optional: true}
          envFrom:
            - secretRef: {name: glioflow}
          ports: [{containerPort: 8050}]
          startupProbe:
            httpGet: {path: /healthz, port: 8050}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: 8050}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 8050}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: data, mountPath: /workspace}
            - {name: params, mountPath: /workspace/params.yaml, subPath: params.yaml}
      volumes:
        - name: params
          configMap: {name: glioflow-params}
