import numpy as np
import pytest
import torch
from hypothesis import example, given

from scorefield import InputError, Theory
from scorefield.actions.registry import action_of
from scorefield.lattice import Lattice
from scorefield.runtime import full_precision, resolve_device
from tests import exact
from tests.theories import CPU, FREE, normal, shapes, theories, tilted_theories


@given(shapes)
@example((131, 3))
@example((3, 130))
@example((16, 16))
def test_the_transform_is_its_own_inverse_and_diagonalises_the_laplacian(shape):
    lattice, fields = Lattice(shape, CPU), normal(2, *shape)
    modes = lattice.transform(fields)
    laplacian = sum(2 * fields - fields.roll(1, axis) - fields.roll(-1, axis) for axis in lattice.axes)
    torch.testing.assert_close(lattice.transform(modes), fields)
    torch.testing.assert_close(lattice.transform(laplacian), lattice.momentum_squared * modes)
    torch.testing.assert_close(lattice.zero_mode(modes), fields.sum(lattice.axes) / lattice.volume**0.5)


@given(theories | tilted_theories)
def test_the_action_is_its_definition_on_sites_and_on_modes(theory):
    action, fields = action_of(theory, CPU), normal(3, *theory.shape)
    expected = torch.from_numpy(exact.action(theory, fields.numpy()))
    torch.testing.assert_close(action(fields), expected)
    torch.testing.assert_close(action.of_modes(action.lattice.transform(fields)), expected)


@given(theories | tilted_theories)
def test_the_gradient_matches_autograd(theory):
    action, fields = action_of(theory, CPU), normal(3, *theory.shape)
    expected = torch.func.grad(lambda values: action(values).sum())(fields)
    transform = action.lattice.transform
    torch.testing.assert_close(action.gradient(fields), expected)
    torch.testing.assert_close(action.mode_gradient(transform(fields)), transform(expected))


@pytest.mark.parametrize("theory", FREE, ids=str)
def test_the_best_gaussian_of_a_free_field_is_the_field(theory, device):
    np.testing.assert_allclose(action_of(theory, device).gaussian_variances.cpu(), exact.free_variances(theory))


@given(theories)
def test_the_best_gaussian_solves_the_gap_equation(theory):
    action = action_of(theory, CPU)
    variances = action.gaussian_variances
    torch.testing.assert_close(1 / variances, action.quadratic + 12 * theory.lambda_ * variances.mean())


def test_the_action_of_a_million_single_precision_sites_is_summed_in_double(device):
    theory = Theory(shape=(1024, 1024), kappa=0.27, lambda_=0.022)
    fields = normal(1, 1024, 1024).float()
    expected = exact.action(theory, fields.double().numpy()).item()
    assert action_of(theory, device)(fields.to(device)).item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("kappa", "lambda_"), [(0.3, 1e-12), (0.25, 1e-90), (1e300, 1), (0, 1e300)])
def test_a_theory_beyond_single_precision_is_refused(kappa, lambda_):
    with pytest.raises(InputError, match="single precision"):
        action_of(Theory(shape=(4, 4), kappa=kappa, lambda_=lambda_), CPU)


@pytest.mark.parametrize("kappa", [0.9, 0.95, 1.0])
def test_the_count_of_rare_domain_walls_is_that_of_the_transfer_matrix(kappa):
    theory = Theory(shape=(64,), kappa=kappa, lambda_=0.1)
    assert theory.domain_walls() / exact.walls(theory) == pytest.approx(1, abs=0.5)


def test_products_keep_full_precision_whatever_the_program_has_set(device):
    lattice, fields = Lattice((64, 64), device), normal(8, 64, 64).to(device)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type), full_precision():
            modes = lattice.transform(fields.float())
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    torch.testing.assert_close(modes, lattice.transform(fields).float())


@pytest.mark.parametrize(
    ("name", "cause"), [("cuda:99", "not available"), ("tpu", "unknown device"), ("cuda:", "unknown")]
)
def test_a_device_that_is_not_there_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        resolve_device(name)


@pytest.mark.parametrize("shape", [(131,), (72, 72), (3, 66, 67)])
def test_a_large_lattices_transform_is_hartleys_and_so_is_its_gradient(shape):
    lattice, fields = Lattice(shape, CPU), normal(2, *shape).requires_grad_()
    expected, modes = fields, lattice.transform(fields)
    for axis in lattice.axes:
        spectrum = torch.fft.fft(expected, dim=axis, norm="ortho")
        expected = spectrum.real - spectrum.imag
    torch.testing.assert_close(modes, expected)
    torch.testing.assert_close(torch.autograd.grad(modes.square().sum() / 2, fields)[0], fields)


@given(theories | tilted_theories)
def test_the_virials_are_their_definitions(theory):
    action, fields = action_of(theory, CPU), normal(3, *theory.shape)
    gradient, axes, measured = action.gradient(fields), action.lattice.axes, theory.measure(fields, torch)
    torch.testing.assert_close(measured["virial"], (fields * gradient).mean(axes))
    torch.testing.assert_close(measured["zero_mode_virial"], fields.mean(axes) * gradient.sum(axes))
