cc_test(
    name = "strict_fabric_test",
    size = "small",
    srcs = ["strict_fabric_test.cc"],
    data = ["//tests/strict_fabric:libfabric.so.1"],
    env = {
        "FI_EFA_RX_SIZE": "64",
        "FI_EFA_TX_SIZE": "64",
        "LD_LIBRARY_PATH": "tests/strict_fabric",
    },
    tags = ["debian_libfabric"],
    deps = [
        "//tests/efa_device:control",
        "//third_party:gtest",
    ],
)
