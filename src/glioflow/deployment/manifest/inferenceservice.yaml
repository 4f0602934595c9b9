# `glioflow serve` on KServe. It follows the champion aliases, so it names no model.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: glioflow
  labels:
    networking.kserve.io/visibility: cluster-local
  annotations:
    serving.kserve.io/deploymentMode: Standard
spec:
  predictor:
    labels:
      app.kubernetes.io/name: glioflow-predictor
      app.kubernetes.io/part-of: glioflow
      sidecar.istio.io/inject: "false"
    minReplicas: 1
    maxReplicas: 1
    automountServiceAccountToken: false
    enableServiceLinks: false
    securityContext:
      runAsNonRoot: true
      seccompProfile: {type: RuntimeDefault}
    containers:
      - name: kserve-container
        image: glioflow:0.1.0-serving
        ports:
          - {containerPort: 8080, protocol: TCP}
        env:
          - {name: GLIOFLOW_TRACKING_URI, value: "http://mlflow:5000"}
          - {name: GLIOFLOW_STATE_URI, value: "s3://glioflow/state"}
          - {name: AWS_ENDPOINT_URL, value: "http://glioflow-s3:9000"}
        envFrom:
          - secretRef: {name: glioflow}
        startupProbe:
          httpGet: {path: /v2/health/live, port: 8080}
          periodSeconds: 5
          failureThreshold: 60
        livenessProbe:
          httpGet: {path: /v2/health/live, port: 8080}
          timeoutSeconds: 10
        readinessProbe:
          httpGet: {path: /v2/health/ready, port: 8080}
          timeoutSeconds: 10
        # SIGTERM closes the listening socket, so it must come after the pod has left the Service.
        lifecycle:
          preStop:
            exec: {command: [sleep, "5"]}
        # KServe gives a container that states no CPU limit a limit of one core.
        resources:
          requests: {cpu: "1", memory: 2Gi}
          limits: {cpu: "4", memory: 4Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
          - {name: tmp, mountPath: /tmp}
    volumes:
      - name: tmp
        emptyDir: {sizeLimit: 2Gi}
