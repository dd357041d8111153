"""Schemathesis against a real server."""

import subprocess
import sys

from tests.service.helpers import THEORY


def test_no_request_gets_a_5xx_or_an_answer_outside_the_document(start, database, tmp_path, model_file, ensemble_file):
    settings = {"api_token": "secret", "database_url": database and database.url}
    server = start("serve", "--port", 0, "--workers", 0, "--data-dir", tmp_path / "data", **settings)
    with server.client() as client:
        client.headers["Authorization"] = "Bearer secret"
        job = client.post("/v1/jobs", json={"kind": "train", "theory": THEORY}).json()
        client.post(f"/v1/jobs/{job['id']}/cancel")
        model = client.post("/v1/models", content=model_file.read_bytes()).json()["id"]
        ensemble = client.post("/v1/ensembles", content=ensemble_file.read_bytes()).json()["id"]
    (tmp_path / "schemathesis.toml").write_text(f"""
        headers = {{ Authorization = "Bearer secret" }}
        # The first export starts a process, which on a busy machine can take longer than the default of 10 s.
        request-timeout = 120
        # No schema can say which theories exist, or which bytes are a model.
        checks.positive_data_acceptance.expected-statuses = ["2xx", "401", "404", "409", "422"]

        [[operations]]
        include-method = "GET"
        parameters = {{ job_id = "{job["id"]}", model_id = "{model}", ensemble_id = "{ensemble}" }}

        # Without a worker, draws from a finished model would never come.
        [[operations]]
        include-path = "/v1/models/{{model_id}}/samples"
        parameters = {{ model_id = "{job["model_id"]}" }}
    """)
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--seed=1", "-n", "40"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
