load("//third_party:rules.bzl", "tenon_binary")

tenon_binary(
    name = "tenon",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    linkopts = [
        "-pthread",
        "-Wl,-rpath,$$ORIGIN/../lib",  # For the package.
    ],
    tags = ["gpu_host"],
    visibility = ["//visibility:public"],
    deps = ["//:shared"],
)
