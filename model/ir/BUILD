load("//model:folder.bzl", "model_folder")

model_folder(
    name = "ir",
    deps = [
        "//model:api",
        "//ops:api",
    ],
)
