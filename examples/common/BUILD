cc_library(
    name = "common",
    hdrs = ["program.h"],
    visibility = ["//examples:__subpackages__"],
    deps = ["//:shared"],
)
