"""Thermodynamic integration at the paper's nine points, against the paper's own. Prints a Markdown table."""

import typer

import scorefield
from benchmarks.reference import REFERENCE
from scorefield.analysis.estimates import z_score


def main(seed: int = 1, device: str | None = None) -> None:
    """Exit with 1 if a point is unreliable, has an error above 10⁻⁴, or is over 4σ from the paper."""
    print("| L | κ | f | The paper's | z | Nodes | Time |\n" + "| --- " * 7 + "|")
    misses = []
    for number, (theory, point) in enumerate(REFERENCE.items()):
        if (published := point.paper_free_energy_density) is None:
            continue
        estimate = scorefield.free_energy(theory, seed=seed + number, device=device)
        found, facts = estimate.numbers["free_energy_density"], estimate.diagnostics
        z = z_score(found, published)
        cells = [
            theory.shape[0],
            theory.kappa,
            found,
            published,
            f"{z:+.1f}",
            facts["nodes"],
            f"{facts['seconds']:.0f} s",
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
        if not estimate.reliable or found.error > 1e-4 or abs(z) > 4:
            misses.append(f"Missed at {theory}. {' '.join(estimate.problems)}")
    if misses:
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    typer.run(main)
