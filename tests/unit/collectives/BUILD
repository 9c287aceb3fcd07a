package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

cc_library(
    name = "cluster",
    srcs = ["cluster.cc"],
    hdrs = ["cluster.h"],
    deps = [
        "//collectives:engine",
        "//collectives/transport",
        "//collectives/transport:factory",
        "//third_party:gtest",
    ],
)

cc_library(
    name = "reference",
    srcs = ["reference.cc"],
    hdrs = ["reference.h"],
    deps = ["//collectives:call"],
)

cc_library(
    name = "program",
    srcs = ["program.cc"],
    hdrs = ["program.h"],
    deps = [
        ":reference",
        "//collectives:call",
    ],
)

cc_library(
    name = "suites",
    srcs = [
        "operation_suite.cc",
        "suites.cc",
    ],
    hdrs = ["suites.h"],
    deps = [
        ":cluster",
        ":program",
        ":reference",
        "//collectives/transport:factory",
        "//third_party:gtest",
    ],
    alwayslink = True,
)

cc_test(
    name = "collectives_test",
    srcs = [
        "engine_test.cc",
        "pure_test.cc",
        "shares_test.cc",
        "verifier.cc",
        "verifier.h",
    ],
    deps = [
        ":reference",
        ":suites",
        "//collectives/algorithms:cost_model",
        "//collectives/algorithms:schedule",
        "//collectives/topology",
        "//collectives/transport/shm:allocation",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)

cc_test(
    name = "kernels_test",
    srcs = ["kernels_test.cc"],
    deps = [
        ":reference",
        "//collectives/kernels",
        "//third_party:gtest",
    ],
)
