load("//runtime:folder.bzl", "runtime_folder")

runtime_folder(
    name = "graph",
    deps = ["//runtime/dispatch"],
)
