"""One module per command: flags, help and printing. Each imports its work inside `run`, so help is instant."""
