load("//model:folder.bzl", "model_folder")

model_folder(
    name = "onnx",
    deps = [
        "//model/ir",
        "//third_party:onnx",
    ],
)
