"""The method for models without a gradient, such as trees: rows are sampled by what a model learns from them."""
