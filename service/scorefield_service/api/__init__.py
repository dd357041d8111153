"""The HTTP API, with one router for each resource. It computes nothing heavy and never imports torch."""
