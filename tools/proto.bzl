"""C++ code from .proto schemas, with the system's protoc."""

def cc_proto(name, src, imports = [], deps = [], grpc = False, **kwargs):
    """A cc_library of the messages in one schema.

    Args:
      name: the library's name.
      src: the .proto file, in this package.
      imports: the .proto files that it imports.
      deps: the libraries of those files.
      grpc: also generate its services' stubs, and link gRPC.
      **kwargs: passed to cc_library.
    """
    stem = src[:-len(".proto")]
    stems = [stem, stem + ".grpc"] if grpc else [stem]
    plugin = "--grpc_out=$(GENDIR) --plugin=protoc-gen-grpc=$$(command -v grpc_cpp_plugin) " if grpc else ""
    native.genrule(
        name = name + "_sources",
        srcs = [src] + imports,
        outs = [each + suffix for each in stems for suffix in [".pb.cc", ".pb.h"]],
        cmd = "protoc -I. --cpp_out=$(GENDIR) %s$(location %s)" % (plugin, src),
    )
    native.cc_library(
        name = name,
        srcs = [each + ".pb.cc" for each in stems],
        hdrs = [each + ".pb.h" for each in stems],
        deps = deps + ["//third_party:grpc" if grpc else "//third_party:protobuf"],
        tags = ["generated"],
        **kwargs
    )
