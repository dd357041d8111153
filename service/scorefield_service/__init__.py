"""scorefield's command line, HTTP API and workers."""
