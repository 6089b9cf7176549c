"""The target of one of the runtime's folders."""

load("//third_party:rules.bzl", "tenon_library")

def runtime_folder(name, deps, exclude = [], **kwargs):
    """Builds the folder's sources. They can include only what `deps` reach, so there is no circle."""
    tenon_library(
        name = name,
        srcs = native.glob(["**/*.c"], exclude = exclude),
        hdrs = native.glob(["**/*.h"], exclude = exclude),
        deps = deps,
        visibility = ["//runtime:__subpackages__"],
        alwayslink = True,
        **kwargs
    )
