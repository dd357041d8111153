"""Jobs. The catalogue holds each one's state, and DBOS delivers its turns to the workers.

The API's side is `queue`, `admission`, `dispatch` and `roster`, which need no torch. The rest is the worker's.
"""
