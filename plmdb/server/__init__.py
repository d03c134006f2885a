"""A page and a JSON interface over targets that stay loaded."""
