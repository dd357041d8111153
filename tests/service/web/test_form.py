"""What is typed into the form, and what is said against it."""

import pytest
from playwright.sync_api import expect

from tests.service.web.helpers import fill, opened_job, status, submit

pytestmark = pytest.mark.xdist_group("one browser")

READ = {
    "real": {
        0.2705: ["0.2705", "0,2705", " ,2705 ", "2,705e-1", "+.2705"],
        0.022: ["0,022"],
        1.145: ["1.145", "1,1450"],
        -0.5: ["−0,5", "–0.5"],
        12.5: ["12,5"],
    },
    "realOrInfinite": {"inf": ["inf", " Infinity", "∞"], 0.5: ["0,5"]},
    "whole": {10_000: ["10000", "10,000", "10 000", "10\u202f000", "1e4"], 1_500_000: ["1,500,000", "1,5e6", "1.5E6"]},
    "extents": {(8, 16): ["8,16", "8, 16", "8 16", "8; 16", "[8, 16]", "8, 16,"], (8,): ["8"], (64, 128): ["64,128"]},
    "lattice": {
        (8, 8): ["8x8", "8 X 8", "8×8", "8*8", "8 8", "8,8", "(8, 8)", "8^2", "8²"],
        (8,): ["8^1"],
        (4, 4, 4, 16): ["4^3x16", "4³ × 16"],
    },
    "terms": {
        (("6", 0.02),): ["6=0.02", "6=0,02", " 6 = 2e-2, ", "c6=.02", "c₆ = 0.02"],
        (("3", -0.1), ("6", 0.02)): [
            "6=0.02, 3=-0.1",
            "6=0,02, 3=−0,1",
            "6=0,02,3=-0,1",
            "3=-0,1 6=0,02",
            "6 = 0,02; 3 = -0,1;",
            "c₃ = -0.1, c₆ = 0.02",
        ],
        (("6", 1), ("12", 2)): ["6=1,12=2"],
        (("6", 1.12),): ["6=1,12"],
    },
}
REFUSED = {
    "real": ["", "1,145", "1,000", "1,000.5", "0,2,7", "0. 27", "1e999", "0x10", "8²"],
    "realOrInfinite": ["-inf", "nan", "1e999"],
    "whole": ["10.000", "10,00", "1,0000", "0,500", "2.5", "1e-1", "9007199254740993"],
    "extents": ["", "8.16", "8, 1,024", "8x16", "8-16"],
    "lattice": ["", "8", "8,", "8x", "8.8", "2,048", "16,384x2", "8^0", "2^99999999999", "-8x8"],
    "terms": ["6", "6=", "=1", "6 0.02", "6=1, 12", "6=1,145", "6=0,023=1", "6=1 6=2", "2.5=1", "-2=1", "h6=1", "6==1"],
}


def read(page, reader, text):
    script = """async ([reader, text]) => {
        const readers = await import("./web/numbers.js");
        try { return readers[reader](text, "c"); } catch (error) { return error.name; }
    }"""
    value = page.evaluate(script, [reader, text])
    if isinstance(value, dict):
        return tuple(value.items())
    return tuple(value) if isinstance(value, list) else value


def test_numbers_are_read_as_people_type_them_or_refused_where_in_doubt(page, link):
    page.goto(link)
    expected = {(reader, text): value for reader in READ for value, texts in READ[reader].items() for text in texts}
    expected |= {(reader, text): "Error" for reader, texts in REFUSED.items() for text in texts}
    assert {case: read(page, *case) for case in expected} == expected


def test_commas_reach_the_service_as_they_were_meant(page, link, service):
    page.goto(link)
    page.get_by_label("Scan").check()
    submit(page, sizes="8,16", low="0,26", high="0,275", samples="10,000", **{"lambda": "0,022"})
    expect(status(page)).to_have_text("queued")
    spec = opened_job(page, service)["spec"]
    assert [spec[name] for name in ("sizes", "kappa", "lambda", "samples")] == [[8, 16], [0.26, 0.275], 0.022, 10_000]
    assert spec.keys().isdisjoint({"external_field", "terms"})


@pytest.mark.parametrize(
    ("kind", "start"), [("Study", "8×8, κ = 0.2705"), ("Scan", "L = 8, 16, κ = 0.26 to 0.28")], ids=["study", "scan"]
)
def test_a_field_and_terms_reach_the_service_and_the_titles(page, link, service, kind, start):
    page.goto(link)
    page.get_by_label(kind).check()
    for label, typed in (("External field h", "−0,01"), ("Further terms", "10=0,02,3=-0,1")):
        expect(page.get_by_label(label)).to_have_attribute("inputmode", "text")  # whose keyboard has a minus
        page.get_by_label(label).fill(typed)
    submit(page)
    subject = f"{start}, λ = 0.022, h = -0.01, c₃ = -0.1, c₁₀ = 0.02"
    expect(page.locator("#job h2")).to_have_text(f"{kind}: {subject}")
    expect(page.locator("#jobs [aria-current] .hint").first).to_have_text(subject)
    spec = opened_job(page, service)["spec"]
    couplings = spec.get("theory", spec)
    assert (couplings["external_field"], couplings["terms"]) == (-0.01, {"3": -0.1, "10": 0.02})


def test_the_ising_model_is_typed_as_inf_and_shown_as_infinity(page, link, service):
    page.goto(link)
    page.get_by_label("Scan").check()
    expect(page.locator("[name=lambda]")).to_have_attribute("inputmode", "text")
    submit(page, low="0.21", high="0.23", **{"lambda": "inf"})
    expect(page.locator("#job h2")).to_have_text("Scan: L = 8, 16, κ = 0.21 to 0.23, λ = ∞")
    assert opened_job(page, service)["spec"]["lambda"] == "inf"


REFUSALS = {
    "Study": [
        ({"shape": "8"}, "Lattice: write 8x8 for a square, or 8^1 for a chain."),
        ({"kappa": "<img src=x>"}, "κ: “<img src=x>” is not a number."),
        ({"max_seconds": "1,200"}, "Training seconds: “1,200” can be read in two ways. Write 1200 or 1,2000."),
        ({"shape": "1x1", "kappa": "-1"}, "Lattice: each extent must be at least 2. κ: must be at least 0."),
        ({"max_seconds": "0"}, "Training seconds: must be more than 0."),
        ({"samples": "1e9"}, "Samples: must be at most 10,000,000."),
        ({"lambda": "0"}, "At λ = 0 the theory exists only for κ < 1/(2D) = 0.25, and κ is 0.2705."),
    ],
    "Scan": [
        ({"sizes": "1", "high": "-1"}, "Sizes L: each extent must be at least 2. κ to: must be at least 0."),
        ({"sizes": "2 3 4 5 6 7 8 9 10", "points": "1"}, "Sizes L: give at most 8. Runs per size: must be at least 2."),
        ({"low": "0,3"}, "κ must go from a lower value to a higher one, and not (0.3, 0.28)."),
        ({"sizes": "2048"}, "Sizes L: the lattice has more than the limit of 1,048,576 sites."),
    ],
}


@pytest.mark.parametrize("kind", REFUSALS)
def test_refusals_use_the_form_s_labels(page, link, tolerated, kind):
    tolerated.add("422")
    page.goto(link)
    page.get_by_label(kind).check()
    for fields, message in REFUSALS[kind]:
        before = {name: page.locator(f"[name={name}]").input_value() for name in fields}
        submit(page, **fields)
        expect(page.get_by_role("alert")).to_have_text(message)
        fill(page, **before)


REFUSED_COUPLINGS = [
    ("external_field", "a", "External field h: “a” is not a number."),
    ("external_field", "-1e200", "External field h: must be at least -1,000,000,000,000."),
    ("terms", "6=0.02, 3", "Further terms: write each as power=coefficient, such as 6=0.02, and not “3”."),
    ("terms", "6=0.02, 3=x", "Further terms: for the power 3, “x” is not a number."),
    ("terms", "6=1, 6=2", "Further terms: the power 6 is given twice."),
    ("terms", "13=1", "Further terms: a term's power is 1 to 12, and not 13."),
    ("terms", "6=1e200", "Further terms: c₆ must be at most 1,000,000,000,000."),
    ("terms", "5=0,1", "Further terms: the potential is not bounded below, as its highest term is 0.1 φ^5"),
    ("terms", "4=-0.022", "Further terms: the action is not bounded below: with no higher power, φ² needs a"),
]


@pytest.mark.parametrize("kind", REFUSALS)
def test_a_refusal_of_the_field_or_the_terms_marks_that_input(page, link, tolerated, kind):
    tolerated.add("422")
    page.goto(link)
    page.get_by_label(kind).check()
    for name, typed, message in REFUSED_COUPLINGS:
        submit(page, **{name: typed})
        expect(page.get_by_role("alert")).to_contain_text(message)
        expect(page.get_by_role("alert")).not_to_contain_text("kappa")
        expect(page.locator("[aria-invalid]")).to_have_attribute("name", name)
        fill(page, **{name: ""})
