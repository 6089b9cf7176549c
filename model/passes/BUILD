load("//model:folder.bzl", "model_folder")

model_folder(
    name = "passes",
    deps = ["//model/ir"],
)
