"""A model file in, a layer graph out."""
