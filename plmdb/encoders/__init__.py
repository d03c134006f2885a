"""The language models: which there are, and how they run."""
