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

def peer_test(name, data = [], off_network = False):
    """Runs NAME.py under pytest, with the Python that --config=peers installs.

    Args:
      name: the target's name.
      data: what it reads or runs.
      off_network: whether it gets a network namespace with only loopback.
    """
    native.sh_test(
        name = name,
        srcs = ["//tests/peer:run_pytest.sh"],
        args = ["$(location %s.py)" % name],
        data = data + [name + ".py", "//:libtenon.so", "//tests/peer:support"],
        env = {"TENON_OFF_NETWORK": "1"} if off_network else {},
        tags = ["peers"],
        timeout = "long",
    )
