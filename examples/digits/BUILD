load("@rules_python//python:defs.bzl", "py_binary")

exports_files(["digits_int8.tflite"])

py_binary(
    name = "digits",
    srcs = ["main.py"],
    data = [
        "digits_float.onnx",
        "digits_int8.tflite",
        "held_out.npz",
    ],
    legacy_create_init = False,
    main = "main.py",
    visibility = ["//tests:__pkg__"],
    deps = ["//:qfuse"],
)
