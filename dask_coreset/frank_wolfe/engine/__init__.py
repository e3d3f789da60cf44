"""Runs a problem on the simplex over data of any size, and certifies the result on all rows."""
