"""How batches enter a stream: read, checked against the rows before, and buffered until they fill a leaf."""
