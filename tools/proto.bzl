"""C++ code from .proto schemas, with the toolchain's protoc."""

def cc_proto(name, src, imports = [], deps = [], **kwargs):
    """A cc_library of the messages in one schema.

    Args:
      name: the library's name.
      src: the .proto file, in this package.
      imports: the .proto files that it imports.
      deps: the libraries of those files.
      **kwargs: passed to cc_library.
    """
    stem = src[:-len(".proto")]
    native.genrule(
        name = name + "_sources",
        srcs = [src] + imports,
        outs = [stem + ".pb.cc", stem + ".pb.h"],
        cmd = "protoc -I. --cpp_out=$(GENDIR) $(location %s)" % src,
    )
    native.cc_library(
        name = name,
        srcs = [stem + ".pb.cc"],
        hdrs = [stem + ".pb.h"],
        deps = deps + ["//third_party:protobuf"],
        tags = ["generated"],
        **kwargs
    )
