"""The first study of `scorefield serve --example`, submitted and followed through the API as any client would."""

import sys
from contextlib import suppress

import httpx

from scorefield_service.api.jobs import EXAMPLES
from scorefield_service.cli.progress import show_progress
from scorefield_service.cli.report import print_result
from scorefield_service.schemas import Job


def run_example(url: str) -> None:
    """The idempotency key makes this one job for each data folder; later starts print its table again."""
    # The connection breaks when the user stops the server.
    with suppress(httpx.TransportError), httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        answer = client.post("/v1/jobs", json=EXAMPLES["study"]["value"], headers={"Idempotency-Key": "example"})
        job = Job.model_validate(answer.raise_for_status().json())
        print(f"The example study is {url}/v1/jobs/{job.id}", file=sys.stderr)

        def follow() -> Job:
            return Job.model_validate(client.get(f"/v1/jobs/{job.id}", params={"wait": 0.5}).json())

        while job.status == "queued":  # the worker has its say before the bar appears
            job = follow()
        with show_progress() as on_progress:
            while not job.ended:
                if (job := follow()).progress:
                    on_progress(job.progress)
        if job.result:
            print_result(job.result)
        else:
            print(f"The example study ended as {job.status}. {job.error or ''}", file=sys.stderr)
        print("Still serving. Ctrl-C stops.", file=sys.stderr)
