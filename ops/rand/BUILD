load("//ops:op.bzl", "tenon_op")

tenon_op(name = "rand")
