"""Train a small model to write into the code space of a large one."""
