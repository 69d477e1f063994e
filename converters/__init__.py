"""One layer in, one TOSA basic block out."""
