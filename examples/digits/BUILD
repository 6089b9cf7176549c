load("//third_party:rules.bzl", "tenon_binary", "tenon_library")

package(default_visibility = [
    "//examples:__subpackages__",
    "//tests:__subpackages__",
])

filegroup(
    name = "data",
    srcs = glob(["data/*"]),
)

tenon_library(
    name = "model",
    srcs = ["model.c"],
    hdrs = ["model.h"],
    deps = ["//:shared"],
)

tenon_binary(
    name = "digits",
    srcs = [
        "main.c",
        "png_line.c",
        "png_line.h",
    ],
    data = [":data"],
    linkopts = ["-pthread"],
    deps = [
        ":model",
        "//examples/common",
        "//third_party:libpng",
    ],
)
