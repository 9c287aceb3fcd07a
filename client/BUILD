cc_library(
    name = "headers",
    hdrs = glob(["include/muster/*"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)

# libmuster in static form, for the CLI and for tests.
cc_library(
    name = "muster",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    linkstatic = True,
    visibility = [
        "//client:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":headers",
        "//collectives:engine",
        "//collectives/transport/ofi:efa_sysfs",
        "//config:hosts",
        "//config:settings",
        "//daemon/diagnosis",
        "//daemon/net",
        "//daemon/rendezvous:table",
        "//daemon/root:embedded",
        "//daemon/root:root_info",
        "//proto:report",
        "//third_party:absl",
        "//third_party:spdlog",
    ],
    alwayslink = True,
)

# It cannot be unloaded, since its threads and its exit handler would outlive the code.
cc_binary(
    name = "libmuster.so",
    linkopts = [
        "-Wl,-soname,libmuster.so.0",
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-z,defs",
        "-Wl,-z,nodelete",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        "exports.lds",
        ":muster",
    ],
)
