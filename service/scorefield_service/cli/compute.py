"""The commands that compute in this process, with no server."""

from pathlib import Path
from typing import Annotated

import typer

import scorefield
from scorefield.specs.settings import DEFAULT_ERROR, DEFAULT_SAMPLES, ChainSettings
from scorefield_service.cli import options
from scorefield_service.cli.progress import show_progress
from scorefield_service.cli.report import conclude

app = typer.Typer()


@app.command()
def run(
    shape: options.Shape,
    kappa: options.Kappa = None,
    lambda_: options.Lambda = None,
    mass_squared: options.MassSquared = None,
    g: options.Quartic = None,
    convention: options.Convention = None,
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
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the model, ensembles and plots here.")] = None,
    overwrite: options.Overwrite = False,
    seed: options.Seed = None,
    device: options.Device = None,
    as_json: options.AsJson = False,
) -> None:
    """A study: train, sample, run HMC, and compare."""
    theory = options.parse_theory(shape, kappa, lambda_, mass_squared, g, convention)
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
    kappa: options.Kappa = None,
    lambda_: options.Lambda = None,
    mass_squared: options.MassSquared = None,
    g: options.Quartic = None,
    convention: options.Convention = None,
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
    theory = options.parse_theory(shape, kappa, lambda_, mass_squared, g, convention)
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
    out: Annotated[Path, typer.Option(metavar="FILE.safetensors", help="Where to save the model.")],
    kappa: options.Kappa = None,
    lambda_: options.Lambda = None,
    mass_squared: options.MassSquared = None,
    g: options.Quartic = None,
    convention: options.Convention = None,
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
    theory = options.parse_theory(shape, kappa, lambda_, mass_squared, g, convention)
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
def chain(
    model: Annotated[Path, typer.Argument(help="A file that `scorefield train` wrote.")],
    samples: options.Samples = DEFAULT_SAMPLES,
    hmc: Annotated[bool, options.option(ChainSettings, "hmc")] = True,
    chains: options.Chains = None,
    steps: Annotated[int | None, options.option(ChainSettings, "steps")] = None,
    out: options.EnsembleOut = None,
    overwrite: options.Overwrite = False,
    seed: options.Seed = None,
    device: options.Device = None,
    as_json: options.AsJson = False,
) -> None:
    """Make unweighted configurations by a Markov chain on a model's draws."""
    with show_progress() as on_progress:
        ensemble = scorefield.run_chain(
            scorefield.load_model(model, device),
            samples,
            hmc=hmc,
            chains=chains,
            steps=steps,
            seed=seed,
            out=out,
            overwrite=overwrite,
            on_progress=on_progress,
        )
    conclude(scorefield.estimate(ensemble), as_json)


@app.command()
def free_energy(
    shape: options.Shape,
    kappa: options.Kappa = None,
    lambda_: options.Lambda = None,
    mass_squared: options.MassSquared = None,
    g: options.Quartic = None,
    convention: options.Convention = None,
    error: options.Error = DEFAULT_ERROR,
    seed: options.Seed = None,
    device: options.Device = None,
    as_json: options.AsJson = False,
) -> None:
    """The free energy by thermodynamic integration with HMC."""
    theory = options.parse_theory(shape, kappa, lambda_, mass_squared, g, convention)
    with show_progress() as on_progress:
        result = scorefield.free_energy(theory, error, seed=seed, device=device, on_progress=on_progress)
    conclude(result, as_json)
