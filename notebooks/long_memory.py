# %% [markdown]
# # A long memory, from exponents near zero
#
# A recurrent network hears random signs, and must repeat each one 20 steps later. The gradient that
# could teach it shrinks over that delay as exp(20 λ), where λ is a Lyapunov exponent of the driven
# network. So we first steer the exponents towards zero, which Engelken (2023) calls gradient
# flossing, and then train as usual.

# %%
import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxinfer as ji

UNITS, DELAY, LENGTH, SEEDS = 32, 20, 60, 6


class Network(eqx.Module):
    recurrent: jax.Array
    listening: jax.Array
    readout: jax.Array

    def __init__(self, key):
        first, second = jax.random.split(key)
        self.recurrent = jax.random.normal(first, (UNITS, UNITS)) / UNITS**0.5
        self.listening = jax.random.normal(second, (UNITS,))
        self.readout = jnp.zeros(UNITS)

    def __call__(self, n, x, p):
        return self.recurrent @ jnp.tanh(x) + self.listening * p["sign"]

    def answer(self, states):
        return jnp.tanh(states) @ self.readout


def signs(key, *shape):
    return jax.random.rademacher(key, shape, float)


def driven(network, heard, x0):
    return ji.Map(network, x0, inputs={"sign": heard})


# %% [markdown]
# ## Steering the exponents
#
# Each step of Adam follows 16 tangents through 30 new signs, and goes on from the state and the
# frame that the last one reached. It knows nothing of the task.

# %%
REST, FRAME = jnp.zeros(UNITS), jnp.eye(UNITS, 16)


@jax.jit
def steer(network, key):
    optimiser = optax.adam(0.01)

    def loss(network, state, frame, key):
        found = ji.finite_time_exponents(driven(network, signs(key, 30), state), 30, frame=frame)
        return jnp.mean(found.exponents**2), found

    def step(carry, key):
        network, memory, state, frame = carry
        slope, last = jax.grad(loss, has_aux=True)(network, state, frame, key)
        change, memory = optimiser.update(slope, memory)
        return (optax.apply_updates(network, change), memory, last.state, last.frame), None

    start = network, optimiser.init(network), REST, FRAME
    return jax.lax.scan(step, start, jax.random.split(key, 200))[0][0]


keys = jax.random.split(jax.random.key(0), (3, SEEDS))
networks = {"as drawn": [Network(key) for key in keys[0]]}
networks["steered"] = list(map(steer, networks["as drawn"], keys[1]))

# %% [markdown]
# A long run on other signs shows where the exponents went.

# %%
heard = signs(jax.random.key(1), 1000)
colours = {"as drawn": "C0", "steered": "C1"}
axes, exponents = plt.subplots()[1], {}
for name, group in networks.items():
    runs = [ji.finite_time_exponents(driven(one, heard, REST), 1000, k=16) for one in group]
    exponents[name] = np.array([run.exponents for run in runs])
    axes.plot(range(1, 17), exponents[name].T, ".-", color=colours[name])[0].set_label(name)
axes.axhline(0, color="black", linewidth=0.5)
axes.set(xlabel="number of the exponent", ylabel="λ for each step")
axes.legend()

# %% [markdown]
# ## Learning the task
#
# Both copies of each network get the same batches. A squared error of 1 is that of answering zero.
# A map needs no solver, so a plain `scan` is the quickest way through the task itself.


# %%
def error(network, heard):
    def step(x, sign):
        x = network(0, x, {"sign": sign})
        return x, network.answer(x)

    answers = jax.lax.scan(step, REST, heard)[1]
    return jnp.mean((answers[DELAY:] - heard[:-DELAY]) ** 2)


@jax.jit
def learn(network, key):
    optimiser = optax.adam(0.003)

    def loss(network, key):
        return jax.vmap(error, (None, 0))(network, signs(key, 16, LENGTH)).mean()

    def step(carry, key):
        network, memory = carry
        value, slope = jax.value_and_grad(loss)(network, key)
        change, memory = optimiser.update(slope, memory)
        return (optax.apply_updates(network, change), memory), value

    start = network, optimiser.init(network)
    (network, _), losses = jax.lax.scan(step, start, jax.random.split(key, 1000))
    return network, losses


axes, trained, errors = plt.subplots()[1], {}, {}
for name, group in networks.items():
    trained[name], losses = zip(*map(learn, group, keys[2]), strict=True)
    smooth = np.reshape(losses, (SEEDS, -1, 20)).mean(axis=2)
    errors[name] = smooth[:, -1]
    axes.semilogy(np.arange(10, 1000, 20), smooth.T, color=colours[name])[0].set_label(name)
axes.set(xlabel="steps of Adam on the task", ylabel="squared error")
axes.legend()

# %% [markdown]
# The test is the long record from above, on which no network was trained.

# %%
wrong = {}
for name, group in trained.items():
    answers = [one.answer(ji.simulate(driven(one, heard, REST)).x[1:]) for one in group]
    wrong[name] = np.mean(np.sign(answers)[:, DELAY:] != np.asarray(heard)[None, :-DELAY], axis=1)
    print(f"{name:8}  share of wrong signs, by seed: {wrong[name].round(3)}")

# %% [markdown]
# Every steered network ends with a smaller error than its twin, and gets nearly every sign right.
# The others are still learning, so steering buys time, and does not decide what can be learnt. It
# was free to change the input weights as well as the recurrent ones.
