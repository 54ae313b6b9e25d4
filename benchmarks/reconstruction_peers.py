"""The exponents per sample that tsdynamics and nolds find, at their defaults, in rows of a file.

`reconstruction.py` runs it, in an interpreter that need not have jaxinfer.
"""

import json
import sys
import warnings

import nolds
import numpy as np
from tsdynamics.analysis import lyapunov_from_data

PEERS = {
    "tsdynamics, Kantz": lambda x: lyapunov_from_data(x),
    "tsdynamics, Rosenstein": lambda x: lyapunov_from_data(x, method="rosenstein"),
    "nolds, Rosenstein": nolds.lyap_r,
    "nolds, Eckmann": lambda x: nolds.lyap_e(x).max(),
}


def exponent(peer, x):
    try:
        return float(peer(x))
    except ValueError as error:  # A refusal counts as a miss.
        print(error, file=sys.stderr)
        return np.nan


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    np.random.seed(0)  # nolds fits its lines by RANSAC.
    series = np.load(sys.argv[1])
    print(json.dumps({name: [exponent(peer, x) for x in series] for name, peer in PEERS.items()}))
