"""ONNX and TFLite to TOSA 1.0, and TOSA to Ethos-U command streams."""
