load("//third_party:rules.bzl", "tenon_api", "tenon_library")

tenon_api(
    name = "api",
    visibility = ["//:__subpackages__"],
)

tenon_library(
    name = "alloc",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":api",
        "//runtime",
    ],
    alwayslink = True,
)
