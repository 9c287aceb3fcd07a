package(default_testonly = True)

cc_test(
    name = "pure_test",
    size = "small",
    srcs = ["pure_test.cc"],
    deps = [
        "//collectives/transport",
        "//collectives/transport/ofi",
        "//third_party:gtest",
    ],
)

cc_library(
    name = "provider_tests",
    srcs = [
        "efa_test.cc",
        "scoped_variable.h",
        "suites_test.cc",
    ],
    deps = [
        "//collectives/transport/ofi",
        "//tests/efa_device:control",
        "//tests/unit/collectives:reference",
        "//tests/unit/collectives:suites",
        "//third_party:absl",
        "//third_party:gtest",
    ],
    alwayslink = True,
)

# These run on Debian's libfabric, behind the strict fabric's checks.
# tests/process/test_efa.py runs the same program on libfabric 2.
[
    cc_test(
        name = name + "_test",
        args = ["--gtest_filter=" + tests],
        data = ["//tests/strict_fabric:libfabric.so.1"],
        env = dict(
            env,
            LD_LIBRARY_PATH = "tests/strict_fabric",
        ),
        tags = ["debian_libfabric"],
        deps = [":provider_tests"],
    )
    for name, tests, env in [
        (
            "rxm",
            "Ofi/*",
            {
                "EFA_DEVICE_NICS": "0",
                "TEST_PROVIDER": "tcp;ofi_rxm",
            },
        ),
        (
            "rxd",
            "Ofi/*",
            {
                "EFA_DEVICE_NICS": "0",
                "FI_OFI_RXD_MAX_UNACKED": "32",
                "TEST_PROVIDER": "udp;ofi_rxd",
            },
        ),
        (
            "efa",
            "EfaTest.*",
            {"EFA_DEVICE_NICS": "4"},
        ),
    ] + [
        (
            "efa_%d_rails" % rails,
            "Ofi/*",
            {
                "EFA_DEVICE_LOSS": "0.01",
                "EFA_DEVICE_NICS": str(rails),
                "EFA_DEVICE_REORDER": "0.3",
                "EFA_DEVICE_RNR": "0.01",
                "EFA_DEVICE_SEED": str(rails),
            },
        )
        for rails in [
            1,
            2,
            4,
        ]
    ]
]

# For the tests with real processes.
filegroup(
    name = "staged",
    srcs = [
        ":rxm_test",
        "//tests/strict_fabric:libfabric.so.1",
    ],
)
