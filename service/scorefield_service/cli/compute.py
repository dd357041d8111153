"""The commands that compute in this process, with no server."""

from pathlib import Path
from typing import Annotated

import typer

import scorefield
from scorefield.specs.settings import DEFAULT_ERROR, DEFAULT_SAMPLES
from scorefield_service.cli import options
from scorefield_service.cli.progress import show_progress
from scorefield_service.cli.report import conclude

app = typer.Typer()


@app.command()
def run(
    shape: options.Shape,
    kappa: options.Kappa,
    lambda_: options.Lambda,
    samples: options.Samples = DEFAULT_SAMPLES,
    weights: options.Weights = None,
    steps: options.Steps = None,
    solver: options.Solver = None,
    grid: options.Grid = None,
    eta: options.Eta = None,
    max_seconds: options.MaxSeconds = None,
    updates: options.Updates = None,
    preset: options.Preset = None,
    network: options.Network = None,
    target: options.Target = None,
    schedule: options.Schedule = None,
    ensemble: options.Data = None,
    init: options.Init = None,
    choices: options.Choices = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the model, ensembles and result here.")] = None,
    overwrite: options.Overwrite = False,
    seed: options.Seed = None,
    device: options.Device = None,
    as_json: options.AsJson = False,
) -> None:
    """A study: train, sample, run HMC, and compare."""
    theory = options.parse_theory(shape, kappa, lambda_)
    with show_progress() as on_progress:
        study = scorefield.run_study(
            theory,
            samples,
            weights=weights,
            steps=steps,
            solver=solver,
            grid=grid,
            eta=eta,
            updates=updates,
            max_seconds=max_seconds,
            ensemble=ensemble,
            init=init,
            **options.parse_recipe(choices, preset=preset, network=network, target=target, schedule=schedule),
            seed=seed,
            device=device,
            out=out,
            overwrite=overwrite,
            on_progress=on_progress,
        )
    conclude(study, as_json)


@app.command()
def hmc(
    shape: options.Shape,
    kappa: options.Kappa,
    lambda_: options.Lambda,
    samples: options.Samples = DEFAULT_SAMPLES,
    out: options.EnsembleOut = None,
    overwrite: options.Overwrite = False,
    plain: options.Plain = False,
    chains: options.Chains = None,
    thinning: options.Thinning = None,
    seed: options.Seed = None,
    device: options.Device = None,
    as_json: options.AsJson = False,
) -> None:
    """Make a reference ensemble by self-tuning HMC."""
    theory = options.parse_theory(shape, kappa, lambda_)
    with show_progress() as on_progress:
        ensemble = scorefield.run_hmc(
            theory,
            samples,
            plain=plain,
            chains=chains,
            thinning=thinning,
            seed=seed,
            device=device,
            out=out,
            overwrite=overwrite,
            on_progress=on_progress,
        )
    conclude(scorefield.estimate(ensemble), as_json)


@app.command()
def train(
    shape: options.Shape,
    kappa: options.Kappa,
    lambda_: options.Lambda,
    out: Annotated[Path, typer.Option(metavar="FILE.safetensors", help="Where to save the model.")],
    overwrite: options.Overwrite = False,
    max_seconds: options.MaxSeconds = None,
    updates: options.Updates = None,
    preset: options.Preset = None,
    network: options.Network = None,
    target: options.Target = None,
    schedule: options.Schedule = None,
    ensemble: options.Data = None,
    init: options.Init = None,
    choices: options.Choices = None,
    seed: options.Seed = None,
    device: options.Device = None,
    as_json: options.AsJson = False,
) -> None:
    """Train a diffusion sampler, by default from the action alone."""
    theory = options.parse_theory(shape, kappa, lambda_)
    with show_progress() as on_progress:
        model = scorefield.train(
            theory,
            updates=updates,
            max_seconds=max_seconds,
            ensemble=ensemble,
            init=init,
            **options.parse_recipe(choices, preset=preset, network=network, target=target, schedule=schedule),
            seed=seed,
            device=device,
            out=out,
            overwrite=overwrite,
            on_progress=on_progress,
        )
    conclude(model.training, as_json)


@app.command()
def sample(
    model: Annotated[Path, typer.Argument(help="A file that `scorefield train` wrote.")],
    samples: options.Samples = DEFAULT_SAMPLES,
    weights: options.Weights = None,
    steps: options.Steps = None,
    solver: options.Solver = None,
    grid: options.Grid = None,
    eta: options.Eta = None,
    schedule: options.SolverSchedule = None,
    out: options.EnsembleOut = None,
    overwrite: options.Overwrite = False,
    seed: options.Seed = None,
    device: options.Device = None,
    as_json: options.AsJson = False,
) -> None:
    """Draw weighted configurations from a model."""
    with show_progress() as on_progress:
        loaded = scorefield.load_model(model, device)
        ensemble = scorefield.sample(
            loaded,
            samples,
            weights=weights,
            steps=steps,
            solver=solver,
            grid=grid,
            eta=eta,
            schedule=schedule,
            seed=seed,
            out=out,
            overwrite=overwrite,
            on_progress=on_progress,
        )
    conclude(scorefield.estimate(ensemble), as_json)


@app.command()
def estimate(
    file: Annotated[Path, typer.Argument(help="A file that `scorefield hmc` or `scorefield sample` wrote.")],
    seed: Annotated[int | None, typer.Option(help="Has no effect: nothing in the analysis is random.")] = None,
    device: Annotated[str | None, typer.Option(help="Has no effect: the analysis runs on the CPU.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Analyse a stored ensemble."""
    from scorefield.files.ensemble_file import verify_ensemble

    conclude(scorefield.estimate(verify_ensemble(file, str(file))), as_json)


@app.command()
def free_energy(
    shape: options.Shape,
    kappa: options.Kappa,
    lambda_: options.Lambda,
    error: options.Error = DEFAULT_ERROR,
    seed: options.Seed = None,
    device: options.Device = None,
    as_json: options.AsJson = False,
) -> None:
    """The free energy by thermodynamic integration with HMC."""
    theory = options.parse_theory(shape, kappa, lambda_)
    with show_progress() as on_progress:
        result = scorefield.free_energy(theory, error, seed=seed, device=device, on_progress=on_progress)
    conclude(result, as_json)
