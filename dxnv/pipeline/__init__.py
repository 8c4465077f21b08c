"""The pipeline file, its stages and the state of a run."""
