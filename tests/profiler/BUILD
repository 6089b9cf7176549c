load("//tests:test.bzl", "tenon_test")

package(default_testonly = True)

[
    tenon_test(
        name = name,
        on_gpu_host = False,
        deps = ["//tests/support:fake_harness"],
    )
    for name in [
        "attribution_test",
        "cupti_buffers_test",
        "life_cycle_test",
        "observer_test",
        "policy_test",
    ]
]

[
    tenon_test(
        name = name,
        deps = [
            "//tests/support:harness",
            "//third_party:yyjson",
        ],
    )
    for name in [
        "cycles_test",
        "export_test",
        "levels_test",
    ]
]
