"""Runs the streaming step: ONNX export, the cache of compiled models, and the backends."""
