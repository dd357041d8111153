# One replica for each GPU. A restarted pod keeps its id, so its job goes on without waiting for a timeout.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: scorefield-worker
spec:
  replicas: 1
  serviceName: scorefield-worker
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: scorefield-worker }
  template:
    metadata:
      labels: { app: scorefield-worker }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: scorefield:cuda
          args: [worker, --device, cuda]
          envFrom:
            - configMapRef: { name: scorefield }
          env:
            - name: SCOREFIELD_WORKER_ID
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: SCOREFIELD_HEARTBEAT_FILE, value: /tmp/heartbeat }
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: { name: scorefield, key: postgres-password }
          startupProbe:
            exec:
              command: [test, -e, /tmp/heartbeat]
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            exec:
              command: [sh, -c, find /tmp/heartbeat -mmin -2 | grep -q .]
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: { cpu: "2", memory: 8Gi }
            limits: { nvidia.com/gpu: 1 }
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
  name: scorefield-worker
spec:
  clusterIP: None
  selector: { app: scorefield-worker }
