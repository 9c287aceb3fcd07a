# Builds the pinned toolchain's static libraries, with their headers, in the current folder.
# It takes CC, CXX, AR, and SOURCES, where the archives of tools/packages/sources.pip are unpacked.

TOOLS := $(wildcard $(SOURCES)/grpcio_tools-*)
CORE := $(wildcard $(SOURCES)/grpcio-*)
ABSEIL := $(TOOLS)/third_party/abseil-cpp
PROTOBUF := $(TOOLS)/third_party/protobuf/src
UTF8 := $(TOOLS)/third_party/protobuf/third_party/utf8_range
BORINGSSL := $(CORE)/third_party/boringssl-with-bazel
GTEST := $(BORINGSSL)/third_party/googletest

# Each archive lists the files that it compiles itself, which leaves out tests and tools.
listed = $(addprefix $(1)/,$(shell grep -o "third_party/[^']*\.cc" $(1)/$(2)))
FOR_PROTOC := $(call listed,$(TOOLS),protoc_lib_deps.py)
FOR_GRPC := $(call listed,$(CORE),src/python/grpcio/grpc_core_dependencies.py)
JSON := $(addprefix $(PROTOBUF)/google/protobuf/,json/json.cc util/type_resolver_util.cc \
  $(addsuffix .pb.cc,any source_context type wrappers) \
  $(patsubst %,json/internal/%.cc,lexer message_path parser unparser untyped_message writer \
    zero_copy_buffered_stream))

absl := $(filter-out %_win.cc,$(filter $(ABSEIL)/%,$(FOR_PROTOC)))
protobuf := $(UTF8)/utf8_range.c $(JSON) \
  $(filter-out $(PROTOBUF)/google/protobuf/compiler/%,$(filter $(PROTOBUF)/%,$(FOR_PROTOC)))
crypto := $(filter $(BORINGSSL)/crypto/% $(BORINGSSL)/gen/crypto/%,$(FOR_GRPC))
gtest := $(GTEST)/googletest/src/gtest-all.cc $(addprefix $(GTEST)/googlemock/src/,gmock-all.cc gmock_main.cc)

FLAGS := -O2 -DNDEBUG -w -fPIC -fvisibility=hidden -ffunction-sections -fdata-sections \
  -ffile-prefix-map=$(SOURCES)/= -DOPENSSL_NO_ASM -DBORINGSSL_IMPLEMENTATION -DOPENSSL_SMALL \
  -Iinclude -I$(GTEST)/googletest -I$(GTEST)/googlemock
objects = $(patsubst $(SOURCES)/%,objects/%.o,$($(1)))

all: lib/libabsl.a lib/libprotobuf.a lib/libcrypto.a lib/libgtest.a

include:
	mkdir -p include lib
	ln -s $(ABSEIL)/absl $(PROTOBUF)/google $(UTF8)/*.h $(BORINGSSL)/include/openssl \
	  $(GTEST)/googletest/include/gtest $(GTEST)/googlemock/include/gmock include

objects/%.cc.o: $(SOURCES)/%.cc | include
	mkdir -p $(@D)
	$(CXX) -std=c++20 -fvisibility-inlines-hidden $(FLAGS) -c $< -o $@

objects/%.c.o: $(SOURCES)/%.c | include
	mkdir -p $(@D)
	$(CC) $(FLAGS) -c $< -o $@

.SECONDARY:
.SECONDEXPANSION:
# With q, objects of the same name from different folders are all kept.
lib/lib%.a: $$(call objects,$$*)
	rm -f $@
	$(AR) qcs $@ $^
