"""No variable crosses an invariant plane, and landing on one certifies nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from benchmarks import competition


def may_leonard(weak, strong):
    return np.array([np.roll([1, weak, strong], i) for i in range(3)])


def competitors(a, x0, r=None):
    return ji.Flow(competition.field, x0, {"a": a, "r": np.ones(len(a)) if r is None else r})


MAY = competitors(may_leonard(0.8, 1.3), [0.6, 0.6, 0.1])
FOUR = competitors(
    np.array(
        [
            [1, 2.223, 1.657, 0.98],
            [1.766, 1, 2.252, 1.647],
            [0.624, 1.199, 1, 1.986],
            [1.184, 1.879, 0.794, 1],
        ]
    ),
    [0.3, 0.46, 0.13, 0.36],
    np.array([1, 0.694, 0.856, 0.7]),
)


def test_may_and_leonards_cycle_attracts_where_they_proved_it():
    # It does if the two coefficients sum to more than 2, and otherwise the species coexist.
    strong = np.array([1.1, 1.19, 1.21, 1.3, 3.0])
    spectra = ji.lyapunov_spectrum(MAY, over={"a": np.array([may_leonard(0.8, b) for b in strong])})
    assert spectra.regime.tolist() == ["fixed point"] * 2 + ["heteroclinic"] * 3
    assert np.all(spectra.status == "ok") and np.all(spectra.state > 0)
    assert spectra.state[:2, 0] == pytest.approx(1 / (1.8 + strong[:2]))
    assert np.isnan(spectra.exponents[2:]).all()


def test_four_competitors_never_turn_negative():
    spectrum = ji.lyapunov_spectrum(FOUR)
    assert spectrum.regime == "heteroclinic" and np.all(spectrum.state > 0)
    assert ji.simulate(FOUR, 1e5, 1e3).x.min() >= 0


def test_random_competitors_end_as_they_do_in_logarithms():
    models = competition.models(np.random.default_rng(0), 4, 24)
    models["a"][:8] = FOUR.params["a"] ** models["r"][:8, None]  # Few random ones have a cycle.
    rows = competition.compare(models)
    assert not any(wrong or regime == "undecided" for _, regime, wrong in rows)
    assert {truth for truth, *_ in rows} >= {"fixed point", "heteroclinic"}


def test_a_saddle_counts_only_from_a_start_on_its_stable_set():
    spectrum = ji.lyapunov_spectrum(MAY.replace(x0=[0.6, 0, 0]))
    assert spectrum.regime == "fixed point"
    assert spectrum.exponents == pytest.approx([0.2, -0.3, -1])
    assert ji.lyapunov_spectrum(MAY.replace(x0=[0.6, 0.6, 1e-250])).regime == "heteroclinic"


def test_a_cycle_that_an_absent_species_could_invade_is_no_chaos():
    def step(n, x, p):
        return jnp.array([3.2 * x[0] * (1 - x[0]), 1.5 * x[1] * (1 - x[1])])

    found = ji.lyapunov_spectrum(ji.Map(step, [0.3, 0.0]))
    assert (found.regime, found.period) == ("periodic", 2)
    assert found.exponents == pytest.approx([np.log(1.5), np.log(0.16) / 2])


def test_a_map_that_underflows_onto_a_saddle_is_not_at_rest():
    ricker = ji.Map(
        lambda n, x, p: x * jnp.exp(1 - p["a"] @ x), MAY.x0, {"a": may_leonard(0.8, 1.5)}
    )
    assert ji.lyapunov_spectrum(ricker).regime == "undecided"


def test_inside_jit():
    with jax.enable_x64():
        found = jax.jit(lambda x0: ji.lyapunov_spectrum(MAY.replace(x0=x0)))(jnp.asarray(MAY.x0))
    assert found.regime == "heteroclinic"


@pytest.mark.parametrize("x0", [[0.6, 0.6, 0.1], [0.6, 0, 0]])
def test_design_confirms_no_saddle(x0):
    def field(t, x, p):
        return x * (1 - x - p["weak"] * jnp.roll(x, -1) - 1.3 * jnp.roll(x, -2))

    # Each saddle's first exponent is 1 − weak, and nothing here is chaotic.
    system = ji.Flow(field, x0, {"weak": 0.9})
    found = ji.design(system, ji.targets.Exponents([0.02]), {"weak": (0.8, 0.99)}, attempts=1)
    assert not found.reached
