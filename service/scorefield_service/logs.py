"""Logs on stderr: plain lines on a terminal, and otherwise one JSON object to a line."""

import logging
import sys

import structlog
from structlog.typing import Processor

log: structlog.stdlib.BoundLogger = structlog.get_logger("scorefield")


def configure_logs(level: str) -> None:
    """Send the service's records and its libraries' through one handler."""
    stamps: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    formatter = structlog.stdlib.ProcessorFormatter
    structlog.configure([*stamps, formatter.wrap_for_formatter], logger_factory=structlog.stdlib.LoggerFactory())
    plain = structlog.dev.ConsoleRenderer(pad_event_to=0, exception_formatter=structlog.dev.plain_traceback)
    renderer = plain if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    handler = logging.StreamHandler()
    handler.setFormatter(formatter(foreign_pre_chain=stamps, processors=[formatter.remove_processors_meta, renderer]))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("scorefield").setLevel(level.upper())
    logging.getLogger("dbos").addHandler(logging.NullHandler())  # or DBOS would print in a format of its own
