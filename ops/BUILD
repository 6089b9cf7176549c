load("//third_party:rules.bzl", "tenon_api", "tenon_library")

tenon_api(
    name = "api",
    visibility = ["//:__subpackages__"],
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
