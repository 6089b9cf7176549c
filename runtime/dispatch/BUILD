load("//runtime:folder.bzl", "runtime_folder")

runtime_folder(
    name = "dispatch",
    deps = ["//runtime/request"],
)
