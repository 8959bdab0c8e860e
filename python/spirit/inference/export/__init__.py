"""A model as one ONNX file, which scores a frame at a time as `Stream` does."""
