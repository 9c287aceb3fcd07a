cc_library(
    name = "simulated_job",
    testonly = True,
    srcs = ["simulated_job.cc"],
    hdrs = ["simulated_job.h"],
    visibility = ["//tests/bench:__pkg__"],
    deps = ["//daemon/observer/core"],
)

cc_test(
    name = "observer_test",
    size = "small",
    srcs = [
        "diagnosis_test.cc",
        "formats_test.cc",
        "run_test.cc",
        "story.h",
    ],
    deps = [
        ":simulated_job",
        "//client/cli/run",
        "//proto/journal",
        "//third_party:gtest",
    ],
)
