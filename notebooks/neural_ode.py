# %% [markdown]
# # A neural ODE with the right spectrum
#
# A network learns Lorenz's flow from short, noisy paths. Those lie on the attractor, and say little
# of how fast the flow contracts onto it. Does a penalty on the Lyapunov spectrum make a better
# model in the long run?

# %%
import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxinfer as ji

DT, SAMPLES, SEEDS = 0.05, 4, 6
lorenz = ji.systems.lorenz()
target = ji.lyapunov_spectrum(lorenz).exponents
clean = ji.simulate(lorenz, 60, DT).x[200:]
recording = clean + 0.1 * np.random.default_rng(0).normal(size=clean.shape)
paths = np.lib.stride_tricks.sliding_window_view(recording, SAMPLES + 1, axis=0).swapaxes(1, 2)
centre, spread = recording.mean(axis=0), float(recording.std(axis=0).mean())


class Field(eqx.Module):
    layers: eqx.nn.MLP

    def __init__(self, key):
        self.layers = eqx.nn.MLP(3, 3, 32, 1, jax.nn.silu, key=key)

    def __call__(self, t, x, p):
        return 10 * spread * self.layers((x - centre) / spread)


# %% [markdown]
# ## Two losses
#
# The first is the misfit of a path. Its derivative needs a bound on the solver's steps, and a low
# `max_steps` keeps a batch of short runs quick.
#
# The second compares the mean exponents of 16 short orbits with the target. A frame needs longer
# than one such orbit to settle. So each orbit starts where the recording has got to since the last
# one began, and takes over its frame.
#
# Each network first learns from paths alone, and then goes on both with and without the penalty.

# %%
SHARED, APART, STRIDE, WEIGHT = 400, 200, 10, 0.01


@eqx.filter_jit
@eqx.filter_grad
def slope_of_misfit(field, batch):
    def misfit(path):
        run = ji.simulate(ji.Flow(field, path[0]), SAMPLES * DT, DT, max_steps=32)
        return jnp.mean((run.x - path) ** 2)

    return jax.vmap(misfit)(batch).mean()


@eqx.filter_jit
@eqx.filter_grad(has_aux=True)
def slope_of_penalty(field, starts, frames):
    def growth(start, frame):
        return ji.finite_time_exponents(ji.Flow(field, start), STRIDE * DT, dt=DT / 2, frame=frame)

    found = jax.vmap(growth)(starts, frames)
    return WEIGHT * jnp.sum((found.exponents.mean(axis=0) - target) ** 2), found.frame


optimiser = optax.adam(optax.cosine_decay_schedule(0.03, SHARED + APART, 0.01))


@eqx.filter_jit
def update(field, memory, slopes):
    change, memory = optimiser.update(jax.tree.map(lambda *a: sum(a), *slopes), memory)
    return eqx.apply_updates(field, change), memory


def train(field, memory, steps, seed, penalised=False):
    random = np.random.default_rng(seed)
    places, frames = random.integers(len(recording), size=16), jnp.tile(jnp.eye(3), (16, 1, 1))
    for _ in range(steps):
        slopes = [slope_of_misfit(field, random.choice(paths, 16))]
        if penalised:
            slope, frames = slope_of_penalty(field, recording[places], frames)
            slopes.append(slope)
            places = (places + STRIDE) % len(recording)
        field, memory = update(field, memory, slopes)
    return field, memory


models = {"paths alone": [], "with the penalty": []}
for seed in range(SEEDS):
    field = Field(jax.random.key(seed))
    shared = train(field, optimiser.init(eqx.filter(field, eqx.is_array)), SHARED, (seed, 0))
    for name, group in models.items():
        field = train(*shared, APART, (seed, 1), penalised=name == "with the penalty")[0]
        group.append(ji.Flow(field, recording[0]))

# %% [markdown]
# ## In the long run
#
# Each model now runs freely, for far longer than anything that it was trained on.

# %%
print(f"{'Lorenz':20} {target.round(2)}")
exponents = {}
for name, group in models.items():
    spectra = [ji.lyapunov_spectrum(model, time=1000) for model in group]
    exponents[name] = np.array([spectrum.exponents for spectrum in spectra])
    for seed, spectrum in enumerate(spectra):
        values, errors = spectrum.exponents.round(2), spectrum.stderr.round(2)
        print(f"{name:17} {seed}: {values} ± {errors}, {spectrum.regime}")

# %%
edges = np.linspace(0, 50, 41)
true = ji.density(lorenz, 2, bins=edges, time=20)
panels, distances = plt.subplots(1, 2, sharey=True, figsize=(9, 4))[1], {}
for axes, (name, group) in zip(panels, models.items(), strict=True):
    found = np.array([ji.density(model, 2, bins=edges, time=20).density for model in group])
    distances[name] = abs(found - true.density) @ np.diff(edges) / 2
    print(f"{name:17} share of the density that is misplaced: {distances[name].round(3)}")
    axes.stairs(true.density, edges, fill=True, color="0.85", label="Lorenz")
    axes.plot(true.x, found.T, label=[f"seed {seed}" for seed in range(SEEDS)])
    axes.set(title=name, xlabel="z")
panels[0].set(ylabel="density")
panels[0].legend()

# %% [markdown]
# The paths alone mostly give chaos, with the first two exponents about right. The third is often
# far off, and the penalty removes most of that error. The density gains nothing to speak of: it
# differs more between seeds than between the two losses.
#
# Nor does the penalty ensure chaos, because it sees only orbits near the data. With `SEEDS = 12`,
# two of the networks come to rest at a fixed point, with the penalty and without. So check a
# trained model by a long run.
