load("//third_party:rules.bzl", "tenon_library")

package(default_visibility = ["//examples:__subpackages__"])

cc_library(
    name = "common",
    hdrs = ["program.h"],
    deps = ["//:shared"],
)

tenon_library(
    name = "picture",
    srcs = [
        "decode_jpeg.c",
        "decode_png.c",
        "picture.c",
    ],
    hdrs = ["picture.h"],
    deps = [
        "//:shared",
        "//third_party:jpeg_and_exif",
        "//third_party:libpng",
    ],
)
