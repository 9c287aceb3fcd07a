package(default_visibility = [
    "//client/cli:__subpackages__",
    "//tests:__subpackages__",
])

cc_library(
    name = "finder",
    srcs = [
        "exchange.cc",
        "finder.cc",
        "own_jobs.cc",
        "root_finder.cc",
        "rounds.cc",
        "rounds.h",
        "search.cc",
        "slurm_steps.cc",
        "slurm_steps.h",
    ],
    hdrs = [
        "exchange.h",
        "finder.h",
        "own_jobs.h",
        "root_finder.h",
        "search.h",
    ],
    deps = [
        "//client/cli:command",
        "//config:file",
        "//config:settings",
        "//config:text",
        "//proto:wire_proto",
        "//proto/archive",
        "//proto/history",
        "//proto/journal",
        "//proto/net",
        "//proto/net:root_info",
        "//proto/report",
        "//proto/wire:clock",
        "//third_party:absl",
    ],
)

cc_library(
    name = "job_filter",
    srcs = ["job_filter.cc"],
    hdrs = ["job_filter.h"],
    deps = [
        "//config:hosts",
        "//config:text",
        "//proto/report",
        "//third_party:absl",
    ],
)

cc_library(
    name = "query",
    srcs = [
        "hosts.cc",
        "listing.cc",
        "listing.h",
        "output.cc",
        "output.h",
        "page_file.cc",
        "page_file.h",
        "query.cc",
        "topology.cc",
        "topology.h",
        "views.cc",
        "views.h",
    ],
    hdrs = [
        "hosts.h",
        "query.h",
    ],
    deps = [
        ":finder",
        ":job_filter",
        "//client/cli:command",
        "//collectives/topology",
        "//config:address",
        "//proto:wire_proto",
        "//proto/net",
        "//proto/page",
        "//proto/process",
        "//proto/report",
        "//proto/wire:cluster_table",
        "//third_party:absl",
    ],
)
