"""The problems that Frank-Wolfe coresets solve, one to a file."""
