"""What is fitted on top of a language model: the code space, its heads and the statistics."""
