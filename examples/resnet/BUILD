load("//third_party:rules.bzl", "tenon_binary", "tenon_library")

package(default_visibility = [
    "//examples:__subpackages__",
    "//tests:__subpackages__",
])

tenon_library(
    name = "model",
    srcs = [
        "hub.c",
        "model.c",
    ],
    hdrs = [
        "hub.h",
        "model.h",
    ],
    deps = ["//:shared"],
    alwayslink = True,
)

tenon_binary(
    name = "resnet",
    srcs = [
        "decode.c",
        "main.c",
        "picture.h",
        "prepare.c",
    ],
    tags = ["gpu_host"],
    deps = [
        ":model",
        "//examples/common",
        "//third_party:jansson",
        "//third_party:libpng",
        "//third_party:turbojpeg",
    ],
)
