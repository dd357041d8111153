"""This package queues and runs jobs. The catalogue holds each job's state, and DBOS delivers it to a worker.

The API imports `queue`, `admission`, `submission`, `dispatch` and `registry`, so those must not import torch.
"""
