load("//third_party:rules.bzl", "tenon_library")

filegroup(
    name = "public_headers",
    srcs = glob(["include/tenon/*"]),
    visibility = ["//:__pkg__"],
)

cc_library(
    name = "api",
    hdrs = [":public_headers"],
    strip_include_prefix = "include",
    visibility = [
        "//:__pkg__",
        "//ops:__subpackages__",
        "//tests/support:__pkg__",
    ],
    deps = ["//runtime:api"],
)

tenon_library(
    name = "ops",
    srcs = ["builtin.c"],
    hdrs = ["builtin.h"],
    visibility = [
        "//:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":api",
        "//ops/argmax",
        "//ops/batch_norm",
        "//ops/binary",
        "//ops/conv2d",
        "//ops/copy",
        "//ops/ctc_loss",
        "//ops/fold",
        "//ops/log_softmax",
        "//ops/pool2d",
        "//ops/reduction",
        "//ops/sgemm",
        "//ops/unary",
        "//ops/unfold",
        "//ops/unique",
    ],
)
