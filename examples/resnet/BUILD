load("//third_party:rules.bzl", "tenon_binary", "tenon_library")

package(default_visibility = [
    "//examples:__subpackages__",
    "//tests:__subpackages__",
])

tenon_library(
    name = "model",
    srcs = ["model.c"],
    hdrs = ["model.h"],
    deps = ["//:shared"],
    alwayslink = True,
)

tenon_library(
    name = "download",
    srcs = [
        "download.c",
        "labels.c",
    ],
    hdrs = [
        "download.h",
        "labels.h",
    ],
    deps = [
        ":model",
        "//cli/hub",
        "//server:protocol",
    ],
)

tenon_binary(
    name = "resnet",
    srcs = [
        "main.c",
        "prepare.c",
        "prepare.h",
    ],
    tags = ["gpu_host"],
    deps = [
        ":download",
        "//examples/common",
        "//examples/common:picture",
    ],
)
