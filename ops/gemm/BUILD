load("//ops:op.bzl", "tenon_op")

tenon_op(
    name = "gemm",
    deps = [
        "//ops/microkernel",
        "//ops/pointwise",
    ],
)
