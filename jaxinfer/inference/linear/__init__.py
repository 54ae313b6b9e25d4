"""`infer`: a drift that is a weighted sum of terms, from a recording of every variable."""
