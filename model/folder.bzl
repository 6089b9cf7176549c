"""The target of one of the model layer's folders."""

load("//third_party:rules.bzl", "tenon_library")

def model_folder(name, deps):
    """Builds the folder's sources. They see only Tenon's public headers, and what `deps` reach."""
    tenon_library(
        name = name,
        srcs = native.glob(["*.c"]),
        hdrs = native.glob(["*.h"]),
        deps = deps,
        visibility = ["//model:__subpackages__"],
        alwayslink = True,
    )
