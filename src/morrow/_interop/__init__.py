"""Foreign checkpoints and ONNX."""
