load("//runtime:folder.bzl", "runtime_folder")

runtime_folder(
    name = "device",
    cuda_srcs = glob(["cuda/*"]),
    exclude = ["cuda/*"],
    deps = ["//runtime/base"],
)
