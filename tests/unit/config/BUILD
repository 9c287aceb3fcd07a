cc_test(
    name = "config_test",
    size = "small",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//config:address",
        "//config:file",
        "//config:hosts",
        "//config:settings",
        "//config:text",
        "//third_party:gtest",
    ],
)
