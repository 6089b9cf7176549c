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
        "//ops/arange",
        "//ops/argmax",
        "//ops/attention",
        "//ops/batch_norm",
        "//ops/binary",
        "//ops/concat",
        "//ops/conv",
        "//ops/copy",
        "//ops/ctc_loss",
        "//ops/cumulative",
        "//ops/first_occurrence",
        "//ops/fold",
        "//ops/gather",
        "//ops/layer_norm",
        "//ops/matmul",
        "//ops/nms",
        "//ops/pad",
        "//ops/pointwise",
        "//ops/pool",
        "//ops/rand",
        "//ops/reduction",
        "//ops/resize",
        "//ops/sgemm",
        "//ops/softmax",
        "//ops/topk",
        "//ops/unary",
        "//ops/unfold",
        "//ops/unique",
        "//ops/where",
    ],
)
