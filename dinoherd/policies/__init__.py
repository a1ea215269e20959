"""The saved policy: inference, its file format and ONNX export."""
