"""Quantises a float ONNX model from sample inputs. `pipeline.calibrate` is the entry."""
