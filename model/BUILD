load("//third_party:rules.bzl", "tenon_api", "tenon_library")

tenon_api(
    name = "api",
    visibility = ["//:__subpackages__"],
    deps = ["//profiler:api"],
)

tenon_library(
    name = "model",
    srcs = ["load.c"],
    visibility = [
        "//:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//model/batch",
        "//model/onnx",
        "//model/passes",
        "//model/run",
    ],
    alwayslink = True,
)
