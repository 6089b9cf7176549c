load("//third_party:rules.bzl", "tenon_library")

tenon_library(
    name = "common",
    srcs = glob(["*.c"]),
    hdrs = glob([
        "*.h",
        "*.cuh",
    ]),
    cuda_srcs = glob(["*.cu"]),
    visibility = ["//ops:__subpackages__"],
    deps = ["//ops:api"],
    alwayslink = True,
)
