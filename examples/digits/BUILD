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
        "line_picture.c",
        "line_picture.h",
        "main.c",
    ],
    data = [":data"],
    linkopts = ["-pthread"],
    deps = [
        ":model",
        "//examples/common",
        "//examples/common:picture",
    ],
)
