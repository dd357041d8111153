"""The first study of `scorefield serve --example`, submitted and followed through the API as any client would."""

import sys
import time
from contextlib import suppress

from scorefield_service.api.jobs import EXAMPLE_STUDY
from scorefield_service.cli.progress import show_progress
from scorefield_service.cli.report import print_result
from scorefield_service.client import Client, UnavailableError


def run_example(url: str) -> None:
    """The idempotency key makes this one job for each data folder; later starts print its table again."""
    with suppress(UnavailableError), Client(url) as client:
        job = client.submit(EXAMPLE_STUDY, idempotency_key="example")
        print(f"The example study is {url}/v1/jobs/{job.id}", file=sys.stderr)
        while not job.progress and not job.ended:  # the worker has its say before the bar appears
            time.sleep(0.2)
            job = client.job(job.id)
        with show_progress() as on_progress:
            job = client.wait(job.id, on_progress=on_progress)
        if job.result:
            print_result(job.result)
        else:
            print(f"The example study ended as {job.status}. {job.error or ''}", file=sys.stderr)
        print("Still serving. Ctrl-C stops.", file=sys.stderr)
