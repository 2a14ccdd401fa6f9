"""``channel_axis`` separates the channels in both interfaces, and ambiguous shapes raise."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cvxsubmod as cs

TV = "total_variation"
IMAGE = np.array([0.9, 0.5, 0.1]) + 0.1 * np.random.default_rng(0).normal(size=(8, 9, 3))
SPATIAL_GRID = cs.grid(IMAGE.shape, axes=(0, 1))
ENTRY_POINTS = {
    "fit": lambda y, **options: cs.fit(y, TV, 0.1, **options),
    "path": lambda y, **options: cs.path(y, TV, [0.1], **options),
    "tune": lambda y, **options: cs.tune(y, TV, lams=[0.1], **options),
    "lam_max": lambda y, **options: cs.lam_max(y, "nearly_isotonic", **options),
    "fit_many": lambda y, **options: cs.fit_many([y], TV, 0.1, **options),
    "fit_partition": lambda y, **options: cs.fit_partition(y, np.zeros(y.shape), **options),
    "simulate": lambda y, **options: cs.theory.simulate(y, 1, TV, 1, replications=1, **options),
    "total_variation": lambda y, **options: cs.total_variation(cp.Variable(y.shape), **options),
    "nearly_isotonic": cs.nearly_isotonic,
    "isotonic": cs.isotonic,
    "sqrt_analysis": lambda y, **options: cs.sqrt_analysis(y, y, None, 0.1, **options),
}


@pytest.mark.parametrize("penalty", [TV, "nearly_isotonic"])
@pytest.mark.parametrize("channel_axis", [0, 1, -1, np.int8(-3), np.array(2)])
@pytest.mark.parametrize("shape", [(8, 9), (2, 4, 9)])
def test_fit_equals_separate_fits_of_the_channels(penalty, channel_axis, shape):
    channels = np.moveaxis(IMAGE, -1, 0).reshape(3, *shape)
    expected = [cs.fit(channel, penalty, 0.1).x for channel in channels]
    y = np.moveaxis(channels, 0, int(channel_axis))
    actual = cs.fit(y, penalty, 0.1, channel_axis=channel_axis).x
    assert_allclose(np.moveaxis(actual, int(channel_axis), 0), expected, atol=1e-12)


def test_array_interface_equals_the_explicit_grid():
    for compute_result in (
        lambda penalty, **options: cs.fit(IMAGE, penalty, bound=2, **options).x,
        lambda penalty, **options: cs.path(IMAGE, penalty, n_lams=4, **options).at(0.1).x,
        lambda penalty, **options: cs.tune(IMAGE, penalty, n_lams=4, **options).scores,
        lambda penalty, **options: cs.lam_max(IMAGE, penalty, **options),
        lambda penalty, **options: cs.fit_many([IMAGE, -IMAGE], penalty, 0.1, **options)[1].x,
    ):
        expected = compute_result(cs.Cut(SPATIAL_GRID))
        assert_array_equal(compute_result(TV, channel_axis=2), expected)
    partition = np.indices(IMAGE.shape)[0] // 4
    assert_allclose(
        cs.fit_partition(IMAGE, partition, channel_axis=-1).x,
        cs.fit_partition(IMAGE, partition, SPATIAL_GRID).x,
    )


def test_atoms_have_no_edges_between_channels():
    row_steps, column_steps = np.diff(IMAGE, axis=0), np.diff(IMAGE, axis=1)
    variation = np.abs(row_steps).sum() + np.abs(column_steps).sum()
    assert cs.total_variation(IMAGE, channel_axis=-1).value == pytest.approx(variation)
    assert cs.sqrt_analysis(IMAGE, IMAGE, None, 1, -1).value == pytest.approx(variation)
    weights = np.random.default_rng(1).random(row_steps.shape)
    expected = -(weights * row_steps.clip(max=0)).sum() - 2 * column_steps.clip(max=0).sum()
    actual = cs.nearly_isotonic(IMAGE, weights=[weights, 2], channel_axis=-1).value
    assert actual == pytest.approx(expected)

    x = cp.Variable(IMAGE.shape)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - IMAGE)), [cs.isotonic(x, channel_axis=-1)])
    problem.solve(method="submod", fallback=None)
    assert_allclose(x.value, cs.fit(IMAGE, cs.DirectedCut(SPATIAL_GRID), bound=0).x, atol=1e-12)


@pytest.mark.filterwarnings("ignore:The problem has an expression with dimension greater than 2")
def test_parameter_weights_skip_the_channel_axis():
    y = np.moveaxis(IMAGE, -1, 0)
    x, row_weight = cp.Variable(y.shape), cp.Parameter(nonneg=True, value=0.2)
    penalty = cs.total_variation(x, weights=[row_weight, 0.05], channel_axis=0)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - y) / 2 + penalty))
    expected = [cs.fit(channel, cs.Cut(cs.grid((8, 9)), [0.2, 0.05]), 1).x for channel in y]
    optimum = problem.solve(method="submod", fallback=None)
    assert_allclose(x.value, expected, atol=1e-12)
    assert problem.solve(solver="CLARABEL") == pytest.approx(optimum, rel=1e-6)
    with pytest.raises(ValueError, match=r"length 3, but the grid has 2 axes with edges, \(1, 2\)"):
        cs.total_variation(x, weights=[1, 1, 1], channel_axis=0)


@pytest.mark.parametrize("name", ENTRY_POINTS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((8, 9, 3), -1), ((3, 8, 9), 0), ((9, 20, 4), -1), ((4, 9, 9), 0), ((1, 3, 8, 9), 1)],
)
def test_ambiguous_shape_raises_unless_channel_axis_is_given(name, shape, axis):
    y = np.random.default_rng(2).normal(size=shape)
    with pytest.raises(ValueError, match=rf"channel_axis={axis}\b.*cs\.grid"):
        ENTRY_POINTS[name](y)
    assert ENTRY_POINTS[name](y, channel_axis=axis) is not None


@pytest.mark.parametrize(
    "shape", [(4, 4, 4), (5, 6, 3), (3, 30, 4), (9, 3, 9), (12, 12, 5), (9, 3)]
)
def test_other_shapes_have_edges_along_every_axis(shape):
    y = np.random.default_rng(3).normal(size=shape)
    expected = sum(np.abs(np.diff(y, axis=axis)).sum() for axis in range(y.ndim))
    assert cs.total_variation(y).value == pytest.approx(expected)
    assert cs.fit(y, TV, 0).penalty == pytest.approx(expected)


def test_explicit_grid_makes_an_ambiguous_shape_a_volume():
    assert np.ptp(cs.fit(IMAGE, cs.Cut(cs.grid(IMAGE.shape)), 10).x) == 0
    assert cs.total_variation(np.indices((8, 9, 3))[2], cs.grid((8, 9, 3))).value == 8 * 9 * 2


@pytest.mark.parametrize("name", ["fit", "tune", "total_variation", "isotonic"])
@pytest.mark.parametrize(
    ("y", "channel_axis", "error", "message"),
    [
        (IMAGE, 3, ValueError, "out of range.*from -3 to 2"),
        (IMAGE, -4, ValueError, "out of range"),
        (IMAGE.ravel(), 0, ValueError, "at least 2 axes"),
        *[(IMAGE, value, TypeError, "an integer") for value in (True, 2.0, "last", (2,), [0, 2])],
    ],
)
def test_invalid_channel_axis_raises(name, y, channel_axis, error, message):
    with pytest.raises(error, match=f"channel_axis.*{message}"):
        ENTRY_POINTS[name](y, channel_axis=channel_axis)


@pytest.mark.parametrize(
    "call",
    [
        lambda: cs.fit(IMAGE, cs.Cut(SPATIAL_GRID), 1, channel_axis=-1),
        lambda: cs.fit(IMAGE, cs.Lasso(), 1, channel_axis=0),
        lambda: cs.fit([1, 2], TV, 1, X=np.eye(2), channel_axis=0),
        lambda: cs.fit_partition(IMAGE, IMAGE > 0, SPATIAL_GRID, channel_axis=-1),
        lambda: cs.total_variation(IMAGE, SPATIAL_GRID, channel_axis=-1),
        lambda: cs.isotonic(IMAGE, SPATIAL_GRID, channel_axis=-1),
        lambda: cs.sqrt_analysis(IMAGE, IMAGE, np.ones((1, IMAGE.size)), 1, channel_axis=-1),
    ],
)
def test_channel_axis_requires_the_default_grid(call):
    with pytest.raises(ValueError, match=r"channel_axis.*cannot be combined with"):
        call()


def test_dataframe_columns_are_channels():
    frame = pd.DataFrame(IMAGE[0], pd.date_range("2020", periods=9))
    expected = np.column_stack([cs.fit(frame[name], TV, 0.1).x for name in frame])
    assert_allclose(cs.fit(frame, TV, 0.1, channel_axis=1).x, expected)
    shuffled = frame.iloc[[1, 0, 2]]
    with pytest.raises(ValueError, match="dates"):
        cs.fit(shuffled, TV, 0.1, channel_axis=1)
    expected = [cs.fit(row, TV, 0.1).x for row in shuffled.to_numpy()]
    assert_allclose(cs.fit(shuffled, TV, 0.1, channel_axis=0).x, expected)
