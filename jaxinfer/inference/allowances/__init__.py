"""How far a fit allows for each fault of a recording: until its residuals no longer show it.

`schemes` chooses a flow's quadrature and lag, and `maps` does the like for a map. `baseline` takes
out a slow change of level. `misfit` has the tests that they go by, which also give the status, and
`tracks` serves those that compare the tracks of a recording.
"""
