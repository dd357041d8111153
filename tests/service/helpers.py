from tests.theories import CRITICAL

THEORY = CRITICAL.model_dump(mode="json")
HMC = {"kind": "hmc", "theory": THEORY, "samples": 100}
ENDLESS_HMC = HMC | {"samples": 1_000_000, "thinning": 100}


def assert_problem(response, status, cause):
    assert response.status_code == response.json()["status"] == status
    assert response.headers["content-type"] == "application/problem+json"
    assert cause in response.json()["detail"]
