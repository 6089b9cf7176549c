load("//runtime:folder.bzl", "runtime_folder")

runtime_folder(
    name = "schema",
    deps = ["//runtime/tensor"],
)
