load("//model:folder.bzl", "model_folder")

model_folder(
    name = "ir",
    deps = [
        "//alloc:api",
        "//model:api",
        "//ops:api",
    ],
)
