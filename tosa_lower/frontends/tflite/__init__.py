"""TFLite to layers."""
