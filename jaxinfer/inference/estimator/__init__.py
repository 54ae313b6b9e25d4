"""One fit of samples in memory.

| File | Holds |
| --- | --- |
| `core` | The estimator itself, for NumPy and JAX alike. Start here |
| `regression` | The steps of one fit, which `flows` and `maps` fill in |
| `stencils` | The rules that turn samples into rows of the equation |
| `instruments` | The forecast at which each row's instruments are taken |
| `noise`, `diffusion` | D and the measurement noise; a D that depends on the state |
| `kernels`, `sums` | The compiled sums over rows; what is kept of them |
| `midpoint` | The estimator of Smelyanskiy and others |
| `differentiable` | A fit with nothing chosen from the data, for `jit`, `vmap` and `grad` |
"""
