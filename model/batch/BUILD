load("//model:folder.bzl", "model_folder")

model_folder(
    name = "batch",
    deps = ["//model/run"],
)
