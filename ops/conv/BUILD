load("//ops:op.bzl", "tenon_op")

tenon_op(
    name = "conv",
    deps = [
        "//ops/gemm",
        "//ops/matmul",
    ],
)
