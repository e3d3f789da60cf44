"""The AutoCoreset paper's loop."""
