"""Ridge regression, CCA, Gaussian processes, and the learning of bandwidths and metrics."""
