"""The target of one op's folder."""

load("//third_party:rules.bzl", "tenon_library")

_ISA_FLAGS = {
    "avx2": ["-DTN_ISA_AVX2", "-mavx2", "-mfma"],
    "avx512": ["-DTN_ISA_AVX512", "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma", "-mprefer-vector-width=512"],
}

def tenon_op(name, deps = []):
    """Builds every source in the folder. An op sees only Tenon's public headers and ops/common.

    Args:
      name: the folder's name.
      deps: other ops' folders.
    """
    deps = ["//ops/common"] + deps
    headers = native.glob(["*.h"])

    # See ops/common/simd.h.
    simd = native.glob(["*_simd.c"])
    variants = {name + "_" + isa: flags for isa, flags in _ISA_FLAGS.items() if simd}
    for variant, flags in variants.items():
        tenon_library(name = variant, srcs = simd + headers, copts = flags, deps = deps, alwayslink = True)
    tenon_library(
        name = name,
        srcs = native.glob(["*.c"]),
        hdrs = headers,
        cuda_srcs = native.glob(["*.cu", "*.cuh"]),
        x86_deps = variants.keys(),
        deps = deps,
        visibility = ["//ops:__subpackages__"],
        alwayslink = True,
    )
