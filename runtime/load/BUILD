load("//runtime:folder.bzl", "runtime_folder")

runtime_folder(
    name = "load",
    deps = ["//runtime/request"],
)
