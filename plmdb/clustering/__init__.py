"""Group proteins: near copies by their letters, and remote families by their hits."""
