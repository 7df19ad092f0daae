"""Names the files that people mistake for a model, and says what to do instead."""

# By the first bytes.
_KNOWN = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself; run `git lfs pull`",
    b"\x89HDF\r\n\x1a\n": "a Keras HDF5 file; convert it to .tflite first",
    b"\x1f\x8b": "a gzip archive; unpack it first",
    b"\x08\x01\x12": "a TensorFlow SavedModel; freeze its graph or convert it to .tflite first",
    b"GGUF": "a GGUF file, which qfuse does not read",
    b"\x93NUMPY": "a NumPy array, not a model",
    b"\x80\x02\x8a\nl\xfc\x9cF": "a PyTorch checkpoint; export it to ONNX first",
    b"<!doctype html": "a web page; download the raw file instead",
    b"<html": "a web page; download the raw file instead",
}
# By a name in the archive.
_ARCHIVES = {
    b"model.weights.h5": "a Keras archive; convert it to .tflite first",
    b"/data.pkl": "a PyTorch checkpoint; export it to ONNX first",
}


def describe(data: bytes) -> str | None:
    """A message about what the file is, if it is known not to be a model."""
    if not data:
        return "the file is empty"
    if data.startswith(b"PK\x03\x04"):
        found = (what for name, what in _ARCHIVES.items() if name in data)
        return f"this is {next(found, 'a zip archive; unpack it first')}"
    start = data[:256].lstrip().lower()
    return next((f"this is {what}" for magic, what in _KNOWN.items() if start.startswith(magic.lower())), None)
