"""Jobs on DBOS: the API's side in `queue`, and the worker's in `workflow` and `worker`."""
