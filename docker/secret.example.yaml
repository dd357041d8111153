# Fill in a copy, and keep it out of version control. With these empty values, nothing starts.
apiVersion: v1
kind: Secret
metadata:
  name: scorefield
stringData:
  api-token: ""
  postgres-password: ""
