"""Theories, settings and results: one definition for the library, the command line, HTTP and files."""
