cc_binary(
    name = "rings",
    testonly = True,
    srcs = ["rings.cc"],
    deps = ["//collectives/topology"],
)

cc_binary(
    name = "pingpong",
    testonly = True,
    srcs = ["pingpong.cc"],
    deps = ["//client/capi"],
)

cc_binary(
    name = "large_observed_job",
    testonly = True,
    srcs = ["large_observed_job.cc"],
    deps = ["//tests/unit/observer:simulated_job"],
)

cc_binary(
    name = "many_nodes",
    testonly = True,
    srcs = ["many_nodes.cc"],
    deps = [
        "//daemon/lobby:node_shell",
        "//third_party:absl",
    ],
)
