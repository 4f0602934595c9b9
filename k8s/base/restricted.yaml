# What every pod here has in common. Each has one container, `main`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        app.kubernetes.io/part-of: glioflow
        # KFP's tasks have no sidecar, so a profile's Istio policy would turn them away.
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      # Else the Service `mlflow` sets MLFLOW_PORT to a URL.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: main
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
