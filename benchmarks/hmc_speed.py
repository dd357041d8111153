"""Default HMC against textbook HMC (unit mass, length 1), in independent samples per second. Prints Markdown."""

import typer

import scorefield

GOAL = 8


def main(extent: int = 16, samples: int = 50_000, seed: int = 1, device: str | None = None) -> None:
    """Both tune their own step size and thinning, and run as many chains. Exit with 1 below the goal."""
    theory = scorefield.Theory(shape=(extent, extent), kappa=0.2705, lambda_=0.022)
    scorefield.run_hmc(theory, 100, seed=seed, device=device)  # so that neither side pays for imports

    print("| HMC | Chains | Thinning | Acceptance | Independent samples/s | With warm-up |")
    print("| --- " * 6 + "|")
    rates = {}
    for name, plain in (("Default", False), ("Textbook", True)):
        ensemble = scorefield.run_hmc(theory, samples, plain=plain, seed=seed, device=device)
        estimate, record = scorefield.estimate(ensemble), ensemble.header.sampler
        if not estimate.reliable or record.method != "hmc":
            raise SystemExit(f"{name} HMC is unreliable. {' '.join(estimate.problems)}")
        rates[name] = [estimate.effective_samples / (record.seconds - skip) for skip in (record.warmup_seconds, 0)]
        speeds = " | ".join(f"{rate:,.0f}" for rate in rates[name])
        print(f"| {name} | {record.chains} | {record.thinning} | {record.acceptance:.2f} | {speeds} |", flush=True)
    ratios = [default / textbook for default, textbook in zip(rates["Default"], rates["Textbook"], strict=True)]
    print(f"| Ratio | | | | {ratios[0]:.1f}× | {ratios[1]:.1f}× |")
    if min(ratios) < GOAL:
        raise SystemExit(f"The ratio is below {GOAL}.")


if __name__ == "__main__":
    typer.run(main)
