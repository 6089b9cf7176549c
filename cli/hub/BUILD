load("//third_party:rules.bzl", "tenon_library")

tenon_library(
    name = "hub",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = [
        "//cli:__pkg__",
        "//examples:__subpackages__",
    ],
    deps = ["//:shared"],
)
