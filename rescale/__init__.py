"""Fixed-point arithmetic."""
