# The API, a worker on GPU 0 and PostgreSQL. For each further GPU, copy the worker with another name, id and device.
name: scorefield

services:
  postgres:
    extends: { file: compose.yaml, service: postgres }

  api:
    extends: { file: compose.yaml, service: api }

  worker-0:
    extends: { file: compose.yaml, service: worker }
    build:
      args:
        VARIANT: cuda
    environment:
      SCOREFIELD_WORKER_ID: gpu-0
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["0"]
              capabilities: [gpu]

volumes:
  data:
  postgres:
