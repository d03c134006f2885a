"""Plan which embeddings some work needs, and make them."""
