load("//runtime:folder.bzl", "runtime_folder")

runtime_folder(
    name = "request",
    deps = [
        "//runtime/schema",
    ],
)
