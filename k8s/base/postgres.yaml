apiVersion: v1
kind: Service
metadata:
  name: glioflow-postgres
spec:
  selector: {app.kubernetes.io/name: glioflow-postgres}
  ports: [{name: tcp-postgres, port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: glioflow-postgres
spec:
  serviceName: glioflow-postgres
  selector:
    matchLabels: {app.kubernetes.io/name: glioflow-postgres}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
  template:
    metadata:
      labels: {app.kubernetes.io/name: glioflow-postgres}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: main
          image: postgres:15
          env:
            - {name: POSTGRES_USER, value: mlflow}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: glioflow-postgres, key: password}
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
          ports: [{containerPort: 5432}]
          startupProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, mlflow]
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, mlflow]
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: 5432}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /var/run/postgresql}
      volumes:
        - name: socket
          emptyDir: {}
