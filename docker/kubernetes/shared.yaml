# What the API and the workers have in common: their settings, and the volume with models and ensembles.
apiVersion: v1
kind: ConfigMap
metadata:
  name: scorefield
data:
  SCOREFIELD_DATABASE_URL: postgresql://scorefield@scorefield-postgres/scorefield
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: scorefield-data
spec:
  # Set storageClassName if the cluster's default class cannot be mounted on several nodes.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 500Gi
