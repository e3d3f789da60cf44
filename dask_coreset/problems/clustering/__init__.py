"""Clusters and mixtures: problems with local optima."""
