cc_library(
    name = "headers",
    hdrs = glob(["include/muster/*"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
