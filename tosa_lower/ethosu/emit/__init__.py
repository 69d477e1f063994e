"""A schedule to a command stream."""
