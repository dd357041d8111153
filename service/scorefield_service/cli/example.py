"""The first study of `scorefield serve --example`, submitted and followed through the API as any client would."""

import sys

from scorefield.errors import ScorefieldError
from scorefield_service.api.jobs import EXAMPLE_STUDY
from scorefield_service.cli.progress import show_progress
from scorefield_service.cli.report import print_result
from scorefield_service.client import Client


def run_example(url: str, page: str, token: str | None) -> None:
    """The idempotency key makes this one job for each data folder; later starts print its table again."""
    try:
        with Client(url, token) as client, show_progress(beside_logs=True) as on_progress:
            job = client.submit(EXAMPLE_STUDY, idempotency_key="example")
            print(f"The example study is {page}#{job.id}", file=sys.stderr)
            job = client.wait(job.id, on_progress=on_progress)
        if job.result is None:
            raise ScorefieldError(job.error or "it was cancelled")
        print_result(job.result)
    except ScorefieldError as error:
        print(f"The example study has no result: {error}", file=sys.stderr)
    print("Still serving. Ctrl-C stops.", file=sys.stderr)
