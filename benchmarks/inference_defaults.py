"""Whether `select()` and the allowances of `infer` harm its forecasts of real series.

    python -m benchmarks.inference_defaults [NAME ...]

The series are split and scored as in `forecasts`, from fewer origins. A model that is refused, or
most of whose paths diverge, has no score.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import jaxinfer as ji
from benchmarks import forecasts
from benchmarks.real_series import real_series

LINEAR, CUBIC = ji.bases.polynomial(1), ji.bases.polynomial(3)
forecasts.ORIGINS, forecasts.PATHS = 8, 256


def pairs(infer):
    """By name: a model with something that is meant to be safe, and the model without it."""
    for name, options in {"flow": {}, "map": {"discrete": True}}.items():
        cubic = partial(infer, CUBIC, **options)
        yield f"select, cubic {name}", lambda cubic=cubic: cubic().select(), cubic
    for name, options in {"flow": {}, "map of order 2": {"discrete": True, "order": 2}}.items():
        linear = partial(infer, LINEAR, **options)
        yield f"allowances, linear {name}", linear, partial(linear, method="clean")


def scored(series):
    fitted, origins = forecasts.split(series)
    data, ends = [forecasts.variables(series, run) for run in fitted], [0, series.horizon - 1]
    truth = np.array([forecasts.variables(series, run).iloc[np.add(k, ends)] for run, k in origins])
    baseline = forecasts.crps(forecasts.autoregression(series, fitted, origins), truth)
    origins = [(forecasts.variables(series, run), k) for run, k in origins]

    def score(make):
        try:
            paths = forecasts.ours(series._replace(inputs=()), make(), origins)
        except ValueError:
            return [np.nan] * 3
        paths = paths[..., -truth.shape[-1] :]
        low, high = np.quantile(paths, [0.05, 0.95], axis=2)
        shares = np.mean(forecasts.crps(paths, truth) / baseline, axis=1)
        return [*shares, np.mean((low <= truth) & (truth <= high))]

    return {name: score(a) + score(b) for name, a, b in pairs(partial(ji.infer, data))}


if __name__ == "__main__":
    every, rows = real_series(), {}
    for name in sys.argv[1:] or every:
        rows |= {(pair, name): row for pair, row in scored(every[name]).items()}
    columns = pd.MultiIndex.from_product([["with", "without"], ["step", "horizon", "covered"]])
    table = pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows), columns).sort_index()
    print(table.to_string(float_format="{:.3g}".format))
    ratios = (table["with"] / table["without"]).drop(columns="covered").dropna().groupby(level=0)
    means = ratios.agg(lambda own: np.exp(np.log(own).mean()))
    print("With over without:", pd.concat({"mean": means, "median": ratios.median()}, axis=1))
