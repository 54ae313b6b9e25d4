"""How well a recipe forecasts stretches of the recording that it was not fitted to.

The estimator of a clean map is least squares. Here that is done in NumPy, since to compile each of
a hundred recipes would take minutes. Only the recipes that win go to the estimator itself.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxinfer.data.timeseries import Samples, Stretch, ahead
from jaxinfer.inference.bases import Basis, polynomial
from jaxinfer.inference.bases.memory import Memory
from jaxinfer.inference.estimator.diffusion import LEAST
from jaxinfer.inference.priors import shrunk
from jaxinfer.inference.refusals import SPARE
from jaxinfer.modelling import seasons
from jaxinfer.modelling.evidence import Evidence
from jaxinfer.modelling.recipes import Recipe, States
from jaxinfer.numerics.gaussian import LinearGaussian

STRETCHES = 8  # Each is held out in turn.
ORIGINS = 32  # of forecasts in each
PATHS = 16  # from each origin
FARTHEST = 16  # steps
FEWEST = 5  # steps of the recording for each term
FREEDOM = 8  # of the Student's density that scores one step, so that no single sample decides
EXACT = 0.01  # of a step: an error so small that no model is better for making less
BLOCKS = 12  # whose scatter gives the error of a difference in scores
JUMPS = list(itertools.product([0.001, 0.003, 0.01, 0.03, 0.1, 0.3], [2.0, 3.0, 5.0, 10.0, 20.0]))

Rows = Int[np.ndarray, "rows"]


class Fitted(NamedTuple):
    """A recipe's numbers, from all stretches but one."""

    coefficients: Float[np.ndarray, "variables terms"]
    root: Float[np.ndarray, "variables terms terms"]  # of their covariance
    variances: Float[np.ndarray, "variables noises"]
    correlation: Float[np.ndarray, "variables variables"]  # a root of the noise's
    limits: Float[np.ndarray, "2 variables 1"]


class Trial:
    """One recipe, fitted without each stretch in turn. It raises if the data cannot fix it."""

    def __init__(self, trials: "Trials", recipe: Recipe) -> None:
        self.trials, self.recipe = trials, recipe
        y, whole, self.filled = trials.seen(recipe.power, recipe.memory)
        t, following = trials.data.t, ahead(y, 1)
        usable = np.isfinite(whole[-1] + following[0])
        states = States(t[usable], whole[:, usable], recipe.memory)
        self.basis: Basis = recipe.basis(states)
        self.noise = recipe.noise.terms(states) if recipe.noise else polynomial(0)
        z, w = (np.asarray(one.columns(self.filled, t)) for one in (self.basis, self.noise))
        self.terms = len(z) + len(w) - 1
        if usable.sum() < max(FEWEST * (self.terms - len(y) - 1), len(z)) + SPARE:
            raise ValueError("too few samples")
        bumps = np.char.startswith(self.basis.labels(["x"] * len(whole)), "bump(")
        parts = [rows[usable[rows]] for rows in trials.stretches]
        triangles = [np.linalg.qr(np.vstack([z[:, k], following[:, k]]).T, "r") for k in parts]

        least = EXACT**2 * np.nanvar(following - y, axis=1, keepdims=True)
        self.fits: list[Fitted] = []
        self.residuals, self.squares = np.full(y.shape, np.nan), np.full(t.size, np.nan)
        self.log_sizes = -trials.log_slopes(recipe.power)
        for i, held in enumerate(trials.stretches):
            rows = np.concatenate(parts[:i] + parts[i + 1 :])
            others = np.vstack(triangles[:i] + triangles[i + 1 :])
            fit = _fitted(others, z[:, rows], w[:, rows], following[:, rows], bumps, recipe.wall)
            self.fits.append(fit)
            left = following[:, held] - (fit.coefficients @ z[:, held]).clip(*fit.limits)
            variance = fit.variances @ w[:, held] + np.sum((fit.root.mT @ z[:, held]) ** 2, axis=1)
            variance += least
            white = np.linalg.solve(fit.correlation, left / np.sqrt(variance))
            self.residuals[:, held], self.squares[held] = left, np.sum(white**2, axis=0)
            sizes = np.sqrt(variance) * np.diag(fit.correlation)[:, None]
            self.log_sizes[held] += np.log(sizes).sum(axis=0)
        squares, size = self.squares[trials.scored], len(y)
        misses = (FREEDOM + size) / 2 * np.log1p(squares / (FREEDOM - 2))
        self.near = (misses + self.log_sizes[trials.scored]) / size  # the loss at each single step
        if not np.isfinite(self.near).all():
            raise ValueError("the terms are not finite")

    def log_densities(self, jumps: tuple[float, float] | None) -> Float[np.ndarray, "samples"]:
        """Of the sample after each one. `jumps` are as in `Map.with_jumps`."""
        (share, factor), size = jumps or (0.5, 1.0), len(self.residuals)
        variances = np.array([[1], [factor**2]]) / (1 + share * (factor**2 - 1))
        logs = np.log([[1 - share], [share]]) - size / 2 * np.log(2 * np.pi * variances)
        with np.errstate(invalid="ignore"):
            return np.logaddexp(*(logs - self.squares / variances / 2)) - self.log_sizes

    @functools.cached_property
    def jumps(self) -> tuple[float, float] | None:
        """The likeliest, if they make the held-out samples clearly likelier."""
        rows = self.trials.scored
        gains = {one: (self.log_densities(one) - self.log_densities(None))[rows] for one in JUMPS}
        best = max(gains, key=lambda one: gains[one].sum())
        return best if gains[best].sum() > max(6, 0.01 * rows.size) else None

    @functools.cached_property
    def period(self) -> tuple[float, bool] | None:
        """That of a season in its residuals, and whether the calendar has it."""
        return seasons.period(self.trials.data.t, self.residuals, self.trials.evidence.step)

    @functools.cached_property
    def far(self) -> Float[np.ndarray, "origins steps variables"]:
        """The continuous ranked probability score of simulated forecasts, in recorded units."""
        with np.errstate(all="ignore"):
            paths, truth = np.sort(self._paths()), self.trials.truth
            weights = (2 * np.arange(PATHS) + 1 - PATHS) / (PATHS * (PATHS - 1))
            scores = np.abs(paths - truth[..., None]).mean(axis=-1) - paths @ weights
        return np.where(np.isnan(truth), 0, np.nan_to_num(scores, nan=1e100).clip(0, 1e100))

    def _paths(self) -> Float[np.ndarray, "origins steps variables paths"]:
        """Every recipe gets the same noise, in pairs of opposite sign, so that luck cancels."""
        trials, rng = self.trials, np.random.default_rng(0)
        fits = Fitted(*map(np.array, zip(*self.fits, strict=True)))
        (count, size, terms), origins = fits.coefficients.shape, trials.origins
        kicks, shifts = (
            np.kron(rng.normal(size=(*shape, PATHS // 2)), [1, -1])
            for shape in [(trials.horizon, size, origins.size), (size, terms)]
        )
        # The axes are stretches, variables, terms and paths, of which each has its own numbers.
        coefficients = fits.coefficients[..., None] + fits.root @ shifts
        x, t = (np.repeat(a[..., origins.ravel()], PATHS, -1) for a in (self.filled, trials.data.t))
        found = []
        for kick in kicks.reshape(trials.horizon, size, count, -1).swapaxes(1, 2):
            z = np.asarray(self.basis.columns(x, t)).reshape(terms, count, -1, PATHS)
            w = np.asarray(self.noise.columns(x, t)).reshape(-1, *kick[:, 0].shape).swapaxes(0, 1)
            mean = np.einsum("sdkp,ksop->sdop", coefficients, z).reshape(kick.shape)
            new = mean.clip(*fits.limits.swapaxes(0, 1)) + np.sqrt(fits.variances @ w) * (
                fits.correlation @ kick
            )
            found.append(new.swapaxes(0, 1).reshape(size, -1))
            x, t = self.recipe.memory.following(x, found[-1]), t + trials.evidence.step
        paths = trials.scale(self.recipe.power).outward(np.transpose(found, (2, 0, 1)))
        return np.moveaxis(paths.reshape(-1, PATHS, trials.horizon, size), 1, -1)

    def gain(self, other: "Trial") -> tuple[float, float]:
        """The share by which its errors are smaller than the `other`'s, and the standard error.

        Single steps count for half, and forecasts for the rest, the nearer ones most.
        """
        weights = 1 / np.arange(1, self.trials.horizon + 1)
        unit = (self.far + other.far).mean(axis=0) / 2 + self.trials.least
        far = np.mean((other.far - self.far) / unit, axis=2) @ weights / weights.sum()
        count = min(BLOCKS, far.size)
        both = [[b.mean() for b in np.array_split(a, count)] for a in (other.near - self.near, far)]
        blocks = np.mean(both, axis=0)
        return float(blocks.mean()), float(blocks.std(ddof=1) / count**0.5)


def _fitted(
    reduced: Float[np.ndarray, "_ terms+variables"],
    z: Samples,
    w: Samples,
    y: Samples,
    bumps: Bool[np.ndarray, "terms"],
    wall: float | None,
) -> Fitted:
    """Of `y` on the terms `z`, and of its noise on `w`. `reduced` has the products of z and y."""
    (terms, count), triangle = z.shape, np.linalg.qr(reduced, "r")
    r, projected = triangle[:terms, :terms], triangle[:terms, terms:]
    if count <= terms or np.any(np.abs(np.diag(r)) <= 1e-9 * np.linalg.norm(r, axis=0)):
        raise ValueError("the terms are collinear")
    sizes = np.linalg.norm(triangle[terms:, terms:], axis=0) / np.sqrt(count - terms)
    sizes = np.maximum(sizes, 1e-9 * y.std(axis=1) + 1e-150)  # Rounding is no reason to choose.
    solved = []
    for vector, size in zip(projected.T, sizes, strict=True):
        gaussian = LinearGaussian(r / size, vector / size, np.ones(terms, bool), np.zeros(terms))
        solved.append((shrunk(gaussian, bumps) if bumps.any() else gaussian).solve())
    coefficients, root = map(np.array, zip(*solved, strict=True))

    left = (y - coefficients @ z) * np.sqrt(count / (count - terms))
    # The terms of the noise add up to one, and each is drawn to the mean by one sample's worth.
    mean = np.maximum(np.mean(left**2, axis=1), sizes**2)[:, None]
    variances = np.linalg.solve(w @ w.T + np.eye(len(w)), w @ (left**2 - mean).T).T + mean
    variances = variances.clip(LEAST * mean, None).clip(
        1e-18 * y.var(axis=1, keepdims=True) + 1e-300
    )
    white = left / np.sqrt(variances @ w)
    white /= np.linalg.norm(white, axis=1, keepdims=True) + 1e-300
    products = white @ white.T * (1 - 1e-6)
    np.fill_diagonal(products, 1)
    margin = np.inf if wall is None else wall * np.ptp(y, axis=1)
    limits = np.array([y.min(axis=1) - margin, y.max(axis=1) + margin])[..., None]
    return Fitted(coefficients, root, variances, np.linalg.cholesky(products), limits)


class Trials:
    """The latest part of a recording, cut into stretches, and the recipes that were tried on it.

    Attributes:
        data: Times, and values as variables × samples. A time of NaN ends each run.
        length: The number of samples in the longest run.
        steps: The number of samples that have a next one.
    """

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.data = evidence, evidence.latest
        self.scale, self.seen = functools.cache(evidence.scale), functools.cache(self._seen)
        self.tried: dict[str, Trial | None] = {}
        t, x = self.data
        rows = np.flatnonzero(np.isfinite(x[0] + ahead(x[0], 1)))
        runs, self.steps = np.cumsum(np.isnan(t)), rows.size
        self.length = int(np.bincount(runs[rows], minlength=1).max()) + 1
        self.horizon = int(np.clip(min(rows.size // 20, self.length // 3), 1, FARTHEST))
        self.stretches = np.array_split(rows, np.clip(rows.size, 1, STRETCHES))
        # A run's first samples have little past, which should not count against a long memory.
        self.scored = rows[rows - np.searchsorted(runs, runs[rows]) >= min(self.length // 5, 16)]
        each = min(self.stretches[-1].size, ORIGINS)
        self.origins = np.array(
            [own[np.linspace(0, own.size - 1, each).astype(int)] for own in self.stretches]
        )
        first = self.origins.reshape(-1, 1)
        later = np.minimum(first + 1 + np.arange(self.horizon), t.size - 1)
        counted = (runs[later] == runs[first]) & np.isin(first, self.scored)
        self.truth = np.where(counted[..., None], x.T[later], np.nan)
        self.least = EXACT * np.nanstd(np.diff(x), axis=1) + 1e-300

    @property
    def variables(self) -> int:
        return len(self.data.x)

    def _seen(self, power: float, memory: Memory) -> tuple[Samples, Samples, Samples]:
        """The samples on this scale, their states, and their states with every gap filled."""
        data = Stretch(self.data.t, self.scale(power).inward(self.data.x.T).T)
        return data.x, memory.states(data), memory.filled(data)

    def log_slopes(self, power: float) -> Float[np.ndarray, "samples"]:
        """Those of the scale, at the sample after each one."""
        return ahead(self.scale(power).log_slopes(self.data.x.T).sum(axis=1), 1)

    def of(self, recipe: Recipe) -> Trial | None:
        """None if the data cannot fix this recipe."""
        if (name := str(recipe)) not in self.tried:
            try:
                with np.errstate(all="ignore"):
                    self.tried[name] = Trial(self, recipe)
            except (ValueError, OverflowError):
                self.tried[name] = None
        return self.tried[name]
