load("//ops:op.bzl", "tenon_op")

tenon_op(
    name = "sgemm",
    deps = ["//ops/microkernel"],
)
