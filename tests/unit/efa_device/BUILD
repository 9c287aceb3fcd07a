cc_test(
    name = "efa_device_test",
    size = "small",
    srcs = ["efa_device_test.cc"],
    env = {"EFA_DEVICE_NICS": "3"},
    deps = [
        "//tests/efa_device:control",
        "//third_party:gtest",
    ],
)
