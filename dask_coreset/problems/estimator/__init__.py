"""Estimators that are used through `fit`: any model that takes weights, and pipelines."""
