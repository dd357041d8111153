# Leave this out if you have a PostgreSQL server, and give its URL in shared.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: scorefield-postgres
spec:
  serviceName: scorefield-postgres
  selector:
    matchLabels: { app: scorefield-postgres }
  template:
    metadata:
      labels: { app: scorefield-postgres }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: postgres
          image: postgres:15
          env:
            - { name: POSTGRES_USER, value: scorefield }
            - { name: PGDATA, value: /var/lib/postgresql/data/cluster }
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: { name: scorefield, key: postgres-password }
          ports:
            - { name: postgres, containerPort: 5432 }
          readinessProbe:
            exec:
              command: [pg_isready, --host=127.0.0.1, --username=scorefield]
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: postgres, mountPath: /var/lib/postgresql/data }
  volumeClaimTemplates:
    - metadata:
        name: postgres
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
---
apiVersion: v1
kind: Service
metadata:
  name: scorefield-postgres
spec:
  clusterIP: None
  selector: { app: scorefield-postgres }
  ports:
    - { name: postgres, port: 5432 }
