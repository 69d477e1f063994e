"""Fixed-point arithmetic: real scales to multipliers and shifts, exact rounding, lookup tables."""
