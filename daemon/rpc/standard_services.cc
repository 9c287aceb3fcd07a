#include "daemon/rpc/standard_services.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <set>

#include "third_party/grpc_services/health.pb.h"
#include "third_party/grpc_services/reflection.pb.h"

namespace muster::rpc {
namespace {

namespace health = grpc::health::v1;
namespace reflection = grpc::reflection::v1alpha;
using google::protobuf::FileDescriptor;

// Only the server as a whole, which has the empty name, has a health.
absl::Status CheckHealth(const health::HealthCheckRequest& request,
                         health::HealthCheckResponse& response) {
  response.set_status(health::HealthCheckResponse::SERVING);
  return request.service().empty() ? absl::OkStatus() : absl::NotFoundError("service name unknown");
}

absl::Status WatchHealth(Call& call) {
  health::HealthCheckRequest request;
  health::HealthCheckResponse response;
  if (!call.Read(request)) return BadRequest();
  if (!CheckHealth(request, response).ok())
    response.set_status(health::HealthCheckResponse::SERVICE_UNKNOWN);
  for (bool open = call.Write(response); open;) open = call.Pause(std::chrono::minutes(1));
  return absl::CancelledError();
}

void AddWithImports(const FileDescriptor& file, std::set<const FileDescriptor*>& added,
                    reflection::FileDescriptorResponse& files) {
  if (!added.insert(&file).second) return;
  google::protobuf::FileDescriptorProto schema;
  file.CopyTo(&schema);
  files.add_file_descriptor_proto(schema.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i)
    AddWithImports(*file.dependency(i), added, files);
}

reflection::ServerReflectionResponse Reflect(const std::set<std::string>& services,
                                             const reflection::ServerReflectionRequest& request) {
  const google::protobuf::DescriptorPool& pool =
      *google::protobuf::DescriptorPool::generated_pool();
  const FileDescriptor* file =
      request.has_file_by_filename()
          ? pool.FindFileByName(request.file_by_filename())
          : pool.FindFileContainingSymbol(request.file_containing_symbol());
  reflection::ServerReflectionResponse response;
  *response.mutable_original_request() = request;
  if (request.has_list_services()) {
    for (const std::string& name : services)
      response.mutable_list_services_response()->add_service()->set_name(name);
  } else if (request.has_all_extension_numbers_of_type()) {  // No schema here has extensions.
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else if (file != nullptr) {
    std::set<const FileDescriptor*> added;
    AddWithImports(*file, added, *response.mutable_file_descriptor_response());
  } else {
    response.mutable_error_response()->set_error_code(
        static_cast<int>(absl::StatusCode::kNotFound));
    response.mutable_error_response()->set_error_message("no schema has that");
  }
  return response;
}

}  // namespace

void AddStandardServices(Methods& methods) {
  methods["/grpc.health.v1.Health/Check"] = Unary(std::function(CheckHealth));
  methods["/grpc.health.v1.Health/Watch"] = WatchHealth;
  Method& reflect = methods["/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"];
  std::set<std::string> services;
  for (const auto& [path, method] : methods) services.insert(path.substr(1, path.rfind('/') - 1));
  reflect = [services](Call& call) {
    for (reflection::ServerReflectionRequest request; call.Read(request);)
      call.Write(Reflect(services, request));
    return absl::OkStatus();
  };
}

}  // namespace muster::rpc
