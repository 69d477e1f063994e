"""ONNX to layers."""
