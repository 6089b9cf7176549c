load("//runtime:folder.bzl", "runtime_folder")

runtime_folder(
    name = "tensor",
    deps = [
        "//runtime/device",
        "//third_party:dlpack",
    ],
)
