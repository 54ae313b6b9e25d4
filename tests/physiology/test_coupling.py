import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.physiology import phase_coupling, phases
from jaxinfer.physiology.significance import p_values


def kuramoto(t, x, p):
    return p["omega"] + jnp.sum(p["k"] * jnp.sin(x[None] - x[:, None]), axis=1)


def chain(omega, k, key, time=500, noise=0.2):
    """Three oscillators, of which the first drives the second and the second the third."""
    params = {"omega": omega, "k": np.diag(k, -1)}
    system = ji.Flow(kuramoto, np.zeros(3), params, noise=noise * np.eye(3))
    return ji.simulate(system, time=time, dt=0.05, key=key).x


def test_a_chain_has_its_links_and_no_others():
    runs = (chain([2, 4.7, 7.9], [0.5, 0.3], key) % (2 * np.pi) for key in range(3))
    found, *others = (phase_coupling(run, 0.05, names="abc") for run in runs)
    for pair, link in found.links.items():
        truth = {("a", "b"): 0.5, ("b", "c"): 0.3}.get(pair, 0)
        assert abs(link.strength - truth) < 3.5 * link.stderr
        # One recording in a hundred shows some absent link at p = 0.002, but it does not recur.
        p_values = [one.links[pair].p_value for one in (found, *others)]
        assert max(p_values) == 0.001 if truth else np.median(p_values) > 0.01
    assert found["a", "b"].direction > 0.8 and found[2, 1].direction < -0.7
    assert found["a", "b"](1.0, 0.2) == pytest.approx(0.5 * np.sin(0.8), abs=0.15)
    np.testing.assert_allclose(found.diffusion, 0.04 * np.eye(3), atol=0.003)
    np.testing.assert_allclose(2 * np.pi * found.natural_frequencies, [2, 4.7, 7.9], atol=0.04)
    # Adler's equation: the difference of the first two phases turns at √(Δω² − k²).
    assert 2 * np.pi * found.frequencies[1] == pytest.approx(2 + (2.7**2 - 0.25) ** 0.5, abs=0.03)


def test_a_network_of_twenty_has_its_real_links_and_no_others():
    k, real = np.zeros((20, 20)), {(f"x{i + 1}", f"x{i + 2}") for i in range(0, 20, 2)}
    k[range(1, 20, 2), range(0, 20, 2)] = 0.3
    params = {"omega": 2 + 0.4 * (7 * np.arange(20) % 20), "k": k}
    system = ji.Flow(kuramoto, np.zeros(20), params, noise=0.2 * np.eye(20))
    found = phase_coupling(ji.simulate(system, time=200, dt=0.1).x, 0.1, order=1)
    assert {pair for pair, link in found.links.items() if link.significant} == real
    assert sum(link.p_value <= 0.05 for link in found.links.values()) > len(real) + 5
    stars = [line.get_xydata()[0].tolist() for line in found.plot().lines]
    assert stars == [[i, i + 1] for i in range(0, 20, 2)]


def test_one_network_in_twenty_has_a_false_link():
    walks = np.random.default_rng(0).normal(0, 0.06, (200, 481, 4)) + [0.3, 0.47, 0.71, 0.98]
    found = (phase_coupling(x, 0.1, order=1, key=k) for k, x in enumerate(walks.cumsum(axis=1)))
    wrong = sum(any(link.significant for link in one.links.values()) for one in found)
    assert 3 <= wrong <= 19  # 99% of a binomial distribution


def test_adjusted_p_values_are_those_of_holm_and_sidak_for_independent_links():
    p, evidence = np.array([0.04, 1e-6, 0.01, 0.6, 0.011]), np.zeros((6, 200_000))
    evidence[:5] = 1 / np.random.default_rng(0).uniform(size=(5, 200_000))
    evidence[:5, 0] = 1 / p  # The sixth link has no terms, and does not count.
    adjusted = 1 - (1 - p[[0, 1, 2, 3, 2]]) ** np.array([2, 5, 4, 1, 4])
    np.testing.assert_allclose(p_values(evidence).T, [[*p, 1], [*adjusted, 1]], atol=0.004)


def test_synchronised_phases_need_the_compensation():
    x = chain([2, 2.1, 7], [0.5, 0], 1, time=3000, noise=0.4)[:, :2]
    found = phase_coupling(x, 0.05, order=1)
    natural, errors = (
        2 * np.pi * np.stack([found.natural_frequencies, found.natural_frequency_stderr])
    )
    assert np.all(np.abs(natural - [2, 2.1]) < 3.5 * errors) and errors.max() < 0.04
    np.testing.assert_allclose(2 * np.pi * found.frequencies, [2, 2], atol=0.03)
    assert found[0, 1].strength == pytest.approx(0.5, abs=0.06) and found[1, 0].strength < 0.09


def test_intervals_cover_and_surrogates_keep_their_level_on_filtered_signals():
    covered, false = [], []
    for seed in range(30):
        x = np.cos(chain([6, 7.3, 8.2], [0.3, 0], seed, time=300, noise=0.15))
        x += 0.1 * np.random.default_rng(seed).normal(size=x.shape)
        links = dict(phase_coupling(phases(x, 20), order=1).links)
        low, high = links.pop(("x1", "x2")).interval
        covered.append(low < 0.3 < high)
        false += [link.p_value <= 0.05 for link in links.values()]
    assert np.mean(covered) >= 0.85 and 0.005 < np.mean(false) < 0.1


def test_filtering_one_noise_into_two_bands_creates_no_coupling():
    false = []
    for x in np.random.default_rng(0).normal(size=(40, 6000)):
        found = phase_coupling(phases(x, 20, [(1, 2), (2, 3)]))
        false += [link.p_value <= 0.05 for link in found.links.values()]
    assert np.mean(false) <= 0.1


def test_windows_follow_a_change_across_a_gap():
    x = np.vstack([chain([2, 4.7, 7.9], [k, 0], 0, time=200)[:-1, :2] for k in (0, 0.6)])
    x[4000] = np.nan
    series = phase_coupling(x, 0.05, order=1, window=100).over_time(0, 1)
    np.testing.assert_allclose(series["time"], np.arange(50, 351, 50), atol=0.1)
    np.testing.assert_allclose(series["strength"][[0, 1, -2, -1]], [0, 0, 0.6, 0.6], atol=0.12)


def test_a_phase_follows_a_rate_that_doubles():
    t = np.arange(4000) / 20
    angle = 2 * np.pi * (t + t**2 / 400)
    error = phases(np.cos(angle), 20).values[:, 0] - angle
    assert np.nanstd(error) < 0.02


T = np.arange(2000.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: phase_coupling(T, 1), "samples × oscillators"),
        (lambda: phase_coupling(T[:, None], 1), "two oscillators"),
        (lambda: phase_coupling(np.ones((20, 2)), 1), "too few samples"),
        (lambda: phase_coupling(np.outer(T, [0.1, 0.1]), 1), "locked"),
        (lambda: phase_coupling(np.ones((200, 2)), 1, order=50), "lower order"),
        (lambda: phases(np.sin(T), 1, [(0.1, 0.3), (0.2, 0.4)]), "overlap"),
        (lambda: phases(np.sin(T), 1, [(0.1, 0.7)]), "low < high"),
        (lambda: phases(np.random.default_rng(0).normal(size=(2000, 2)), 1), "no rhythm"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
