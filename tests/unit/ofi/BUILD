cc_test(
    name = "strict_fabric_test",
    size = "small",
    srcs = [
        "scoped_variable.h",
        "strict_fabric_test.cc",
    ],
    data = ["//tests/strict_fabric:libfabric.so.1"],
    env = {"LD_LIBRARY_PATH": "tests/strict_fabric"},
    deps = [
        "//collectives/transport/ofi",
        "//third_party:gtest",
    ],
)

cc_library(
    name = "ofi_tests",
    testonly = True,
    srcs = [
        "ofi_test.cc",
        "scoped_variable.h",
    ],
    deps = [
        "//collectives/transport/ofi",
        "//tests/unit/collectives:reference",
        "//tests/unit/collectives:suites",
        "//third_party:absl",
        "//third_party:gtest",
    ],
    alwayslink = True,
)

SUITES = ["--gtest_filter=Ofi/*"]

[
    cc_test(
        name = name + "_test",
        args = args,
        data = ["//tests/strict_fabric:libfabric.so.1"],
        env = env,
        deps = [":ofi_tests"],
    )
    for name, args, env in [
        (
            "rxm",
            SUITES,
            {"TEST_PROVIDER": "tcp;ofi_rxm"},
        ),
        (
            "rxd",
            SUITES,
            {
                "TEST_PROVIDER": "udp;ofi_rxd",
                "FI_OFI_RXD_MAX_UNACKED": "32",
            },
        ),
        (
            "efa",
            ["--gtest_filter=EfaTest.*"],
            {"LD_LIBRARY_PATH": "tests/strict_fabric"},
        ),
    ] + [
        (
            "strict_%d_rails" % rails,
            SUITES,
            {
                "LD_LIBRARY_PATH": "tests/strict_fabric",
                "HWLOC_SYNTHETIC": "pu:1",  # Spares each rank a scan of the machine.
                "STRICT_FABRIC_NICS": str(rails),
                "STRICT_FABRIC_SEED": str(rails),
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
    testonly = True,
    srcs = [
        ":rxm_test",
        "//tests/strict_fabric:libfabric.so.1",
    ],
)
