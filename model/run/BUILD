load("//model:folder.bzl", "model_folder")

model_folder(
    name = "run",
    deps = [
        "//alloc:api",
        "//model/plan",
        "//profiler:api",
    ],
)
