load("//runtime:folder.bzl", "runtime_folder")
load("//third_party:rules.bzl", "tenon_library")

runtime_folder(
    name = "base",
    exclude = ["build_paths.c"],
    deps = [
        "//runtime:api",
        "//third_party:jemalloc",
        "//third_party:yyjson",
    ],
)

# A program links one of these two. The package's knows nothing of the machine that built it.
[
    tenon_library(
        name = name,
        srcs = [
            "build_paths.c",
            "build_paths.h",
        ],
        visibility = ["//:__subpackages__"],
        deps = locations,
        alwayslink = True,
    )
    for name, locations in {
        "build_paths": ["@tenon_cuda//:location"],
        "usual_paths": [],
    }.items()
]
