load("//ops:op.bzl", "tenon_op")

tenon_op(
    name = "layer_norm",
    deps = ["//ops/pointwise"],
)
