import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from references import ADAPTERS, assert_close, random_direction, tiny_student

from projected_grpo.projection.project import project, project_delta_S_grad

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


@st.composite
def cases(draw):
    """A gradient of any scale, orthonormal directions, and the rounding error to allow."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    k, spare = draw(st.integers(1, 4)), draw(st.integers(2, 40))
    gradient = torch.randn(k + spare, generator=generator) * 10.0 ** draw(st.integers(-9, 6))
    return gradient, torch.linalg.qr(torch.randn(k + spare, k, generator=generator)).Q.T, 2e-5 * gradient.norm()


@seeded
@given(cases(), st.booleans())
def test_it_never_raises_g_dot_v_and_leaves_none_positive(case, keep_norm):
    gradient, vectors, slack = case
    assert (vectors @ project(gradient, vectors, keep_norm) <= (vectors @ gradient).clamp(max=0) + slack).all()


@seeded
@given(cases(), st.booleans())
def test_it_is_idempotent(case, keep_norm):
    gradient, vectors, slack = case
    once = project(gradient, vectors, keep_norm)
    assert (project(once, vectors, keep_norm) - once).norm() <= slack


@seeded
@given(cases())
def test_it_leaves_the_orthogonal_part_and_a_push_away_alone(case):
    gradient, vectors, slack = case
    toward = vectors[vectors @ gradient > 0]
    removed = gradient - project(gradient, vectors)
    assert (removed - toward @ removed @ toward).norm() <= slack


@seeded
@given(cases())
def test_keep_norm_changes_only_the_length(case):
    gradient, vectors, slack = case
    plain = project(gradient, vectors)
    assert (project(gradient, vectors, keep_norm=True) - plain * gradient.norm() / plain.norm()).norm() <= slack


@seeded
@given(cases())
def test_keep_norm_makes_nothing_out_of_rounding_error_or_zero(case):
    gradient, vectors, slack = case
    assert project(gradient.norm() * vectors[0], vectors, keep_norm=True).norm() <= slack
    assert not project(0 * gradient, vectors, keep_norm=True).any()


@pytest.mark.parametrize("measure_only", [False, True])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_each_module_is_projected_on_its_own(tiny_model, adapter, measure_only):
    student = tiny_student(tiny_model(), adapter)
    direction, aside = random_direction(student, k=2), {}
    for name, (v, other) in direction.vectors.items():
        direction.vectors[name], aside[name] = v[None], 4 * other
    toward = list(aside)[:10]  # cosine 0.6 in ten modules, -0.6 in four
    before = {name: aside[name] + (3 if name in toward else -3) * v for name, v in direction.first.items()}
    student.adapter.set_gradients({name: gradient.clone() for name, gradient in before.items()})
    diagnostics = project_delta_S_grad(student.adapter, direction, measure_only=measure_only)
    after = before if measure_only else before | {name: aside[name] for name in toward}
    assert_close(student.adapter.gradients(), after, 1e-5)
    expected = {"mean_cos_in": 3.6 / 14, "mean_cos_out": (3.6 if measure_only else -2.4) / 14, "frac_fired": 10 / 14}
    assert diagnostics == pytest.approx(expected, abs=1e-5)
