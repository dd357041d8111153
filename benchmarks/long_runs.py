"""A million draws from each of two models, against each other and against exact answers. Prints Markdown."""

from typing import Annotated

import typer

import scorefield
from scorefield import Measured, Theory
from scorefield.analysis.estimates import z_score
from tests import exact

ROWS = {
    "square": Theory(shape=(2, 2), kappa=0.2, lambda_=0.5),
    "ring": Theory(shape=(3,), kappa=0.4, lambda_=0.3),
    "field": Theory(shape=(2, 2), kappa=0.25, lambda_=0.3, external_field=0.05),
    "chain": Theory(shape=(32,), kappa=0.5, lambda_=0.1),
    "16": Theory(shape=(16, 16), kappa=0.2705, lambda_=0.022),
    "32": Theory(shape=(32, 32), kappa=0.2705, lambda_=0.022),
}


def exact_answers(theory: Theory) -> dict[str, float]:
    if theory.volume <= 4:
        return dict(exact.quadrature(theory, reach=3.8, points=48))
    return dict(exact.transfer_matrix(theory)) if theory.dimensions == 1 else {}


def main(
    row: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(ROWS)}; by default all.")] = None,
    samples: int = 10**6,
    seed: int = 1,
) -> None:
    """Exit with 1 if an estimate is unreliable, or any z is over 4."""
    print(
        "| Theory | Steps | Binder cumulants | Worst z between them | From the exact answers |\n" + "| --- " * 5 + "|"
    )
    misses = []
    for name in row or ROWS:
        models = (scorefield.train(ROWS[name], seed=each) for each in (seed, seed + 1))
        found = [scorefield.estimate(scorefield.sample(each, samples, seed=seed), with_curves=False) for each in models]
        first, second = (each.numbers for each in found)
        between = max(abs(z_score(first[each], second[each])) for each in first.keys() & second.keys())
        answers = {each: Measured(value=value, error=0) for each, value in exact_answers(ROWS[name]).items()}
        apart = max(
            (abs(z_score(ours[each], answers[each])) for ours in (first, second) for each in answers), default=0
        )
        steps, binders = zip(
            *((str(each.diagnostics["steps"]), str(each.numbers["binder_cumulant"])) for each in found), strict=True
        )
        cells = [ROWS[name], ", ".join(steps), ", ".join(binders), f"{between:.1f}", f"{apart:.1f}" if answers else ""]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
        if max(between, apart) > 4 or not all(each.reliable for each in found):
            misses.append(f"Missed at {ROWS[name]}. {' '.join(found[0].problems + found[1].problems)}")
    if misses:
        raise SystemExit("\n".join(misses))


if __name__ == "__main__":
    typer.run(main)
