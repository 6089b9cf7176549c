load("//ops:op.bzl", "tenon_op")

tenon_op(
    name = "matmul",
    deps = [
        "//ops/gemm",
        "//ops/sgemm",
    ],
)
