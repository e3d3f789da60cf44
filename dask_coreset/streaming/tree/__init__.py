"""The merge-reduce tree of a stream, and the model by which its nodes are reduced."""
