"""What only the papers' presets use."""
