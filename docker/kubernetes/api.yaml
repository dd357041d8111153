apiVersion: apps/v1
kind: Deployment
metadata:
  name: scorefield-api
spec:
  replicas: 2
  strategy: { type: Recreate } # two releases must not share the database
  selector:
    matchLabels: { app: scorefield-api }
  template:
    metadata:
      labels: { app: scorefield-api }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: api
          image: scorefield:cpu
          args: [serve, --host, 0.0.0.0, --workers, "0"]
          envFrom:
            - configMapRef: { name: scorefield }
          env:
            - name: SCOREFIELD_API_TOKEN
              valueFrom:
                secretKeyRef: { name: scorefield, key: api-token }
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: { name: scorefield, key: postgres-password }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 10
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: scorefield-data }
---
apiVersion: v1
kind: Service
metadata:
  name: scorefield-api
spec:
  selector: { app: scorefield-api }
  ports:
    - { name: http, port: 8000, targetPort: http }
