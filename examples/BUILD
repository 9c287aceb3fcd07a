# Users link these against an install, as tests/install does. These targets compile and lint them.

cc_library(
    name = "all_reduce",
    srcs = ["all_reduce.c"],
    deps = ["//client:headers"],
)

cc_library(
    name = "neighbours",
    srcs = ["neighbours.cc"],
    deps = ["//client:headers"],
)
