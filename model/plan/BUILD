load("//model:folder.bzl", "model_folder")

model_folder(
    name = "plan",
    deps = ["//model/ir"],
)
