"""Tenon's kinds of test."""

def tenon_test(name, srcs = None, deps = [], on_gpu_host = True, **kwargs):
    """A GoogleTest program.

    Args:
      name: the target's name.
      srcs: its sources; by default, NAME.cc.
      deps: libraries beyond GoogleTest.
      on_gpu_host: whether tests/gpu/run packs it. Tests on the fake device gain nothing there.
      **kwargs: passed to cc_test.
    """
    native.cc_test(
        name = name,
        srcs = srcs or [name + ".cc"],
        deps = deps + ["//third_party:gtest"],
        # GCC raises both of these warnings inside GoogleTest's macros and <regex>.
        copts = ["-O1", "-Wno-dangling-else", "-Wno-maybe-uninitialized"],
        linkstatic = True,
        timeout = "long",  # Under ASan, the slowest take five minutes.
        tags = ["gpu_host"] if on_gpu_host else [],
        **kwargs
    )

def peer_test(name, data = []):
    """Runs NAME.py under pytest, with the Python that --config=peers installs."""
    native.sh_test(
        name = name,
        srcs = ["//tests/peer:run_pytest.sh"],
        args = ["$(location %s.py)" % name],
        data = data + [name + ".py", "//:libtenon.so", "//tests/peer:support"],
        tags = ["peers"],
        timeout = "long",
    )
