"""The package's version, which every file that it writes records."""

__version__ = "0.1.0"
