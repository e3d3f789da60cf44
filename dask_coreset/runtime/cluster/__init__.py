"""Runs a job from a Dask scheduler. Only this folder imports `distributed`, which is slow to load."""
