"""One typed function for each subcommand."""
