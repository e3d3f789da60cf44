"""What a run keeps on a disk or in an object store: the loss matrix, summaries and the writer's lease."""
