load("//runtime:folder.bzl", "runtime_folder")

# It needs `tensor` only for the names of dtypes.
runtime_folder(
    name = "schema",
    deps = ["//runtime/tensor"],
)
