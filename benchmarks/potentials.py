"""Theories with an external field or further terms, with default settings, against their independent values."""

import argparse

import scorefield
from benchmarks.reference import REFERENCE

DRAWS = 20_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    seeds = parser.parse_args().seeds
    print("| Theory | Seed | ESS | ESS seen from HMC | Worst z: diffusion | HMC | Integration |")
    print("| --- " * 7 + "|")
    missed = False
    for theory, point in REFERENCE.items():
        for seed in seeds if theory.external_field or theory.terms or theory.has_vectors else ():
            study = scorefield.run_study(theory, DRAWS, seed=seed)
            estimates = (study.diffusion, study.hmc, scorefield.free_energy(theory, seed=seed))
            worst = [max(map(abs, point.z_scores(estimate).values())) for estimate in estimates]
            shown = " | ".join(f"{z:.1f}" for z in worst)
            print(f"| {theory} | {seed} | {study.diffusion.ess:.2%} | {study.ess_from_hmc:.2%} | {shown} |", flush=True)
            missed |= max(worst) > 4 or study.diffusion.ess < 0.95 or not all(each.reliable for each in estimates)
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
