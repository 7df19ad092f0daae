"""Reads .tflite files into the tfl dialect."""
