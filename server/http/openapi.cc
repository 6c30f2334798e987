#include "server/http/openapi.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "core/base/strings.h"

namespace boxserve::http {
namespace {

using Schema = nlohmann::json;
using Field = google::protobuf::FieldDescriptor;

template <typename Descriptor>
std::string CommentOf(const Descriptor& described) {
  google::protobuf::SourceLocation location;
  described.GetSourceLocation(&location);
  std::erase(location.leading_comments, '\n');
  return std::string(Trim(location.leading_comments));
}

// Each message becomes a schema once something refers to it.
class SchemaWriter {
 public:
  explicit SchemaWriter(Schema& schemas) : schemas_(schemas) {}

  Schema Refer(const google::protobuf::Descriptor& message) {
    const std::string name(message.name());
    if (!schemas_.contains(name)) {
      Schema schema = SchemaOf(message);
      schemas_[name] = std::move(schema);
    }
    return {{"$ref", "#/components/schemas/" + name}};
  }

 private:
  Schema SchemaOf(const google::protobuf::Descriptor& message) {
    Schema schema = {
        {"type", "object"}, {"description", CommentOf(message)}, {"additionalProperties", false}};
    const bool is_sent = message.name() == "DetectRequest" || message.name() == "RawImage" ||
                         message.name() == "Tiling";
    for (int i = 0; i < message.field_count(); ++i) {
      const Field& field = *message.field(i);
      const std::string name(field.json_name());
      schema["properties"][name] = SchemaOf(field);
      schema["properties"][name]["description"] = CommentOf(field);
      // Replies print their defaults.
      if (!is_sent && !field.has_presence()) schema["required"].push_back(name);
    }
    return schema;
  }

  Schema SchemaOf(const Field& field) {
    if (field.is_map()) {
      return {{"type", "object"},
              {"additionalProperties", ValueSchema(*field.message_type()->map_value())}};
    }
    if (field.is_repeated()) return {{"type", "array"}, {"items", ValueSchema(field)}};
    return ValueSchema(field);
  }

  Schema ValueSchema(const Field& field) {
    switch (field.cpp_type()) {
      case Field::CPPTYPE_MESSAGE: return Refer(*field.message_type());
      case Field::CPPTYPE_BOOL: return {{"type", "boolean"}};
      case Field::CPPTYPE_INT32: return {{"type", "integer"}, {"format", "int32"}};
      case Field::CPPTYPE_UINT32: return {{"type", "integer"}, {"minimum", 0}};
      case Field::CPPTYPE_INT64:
      case Field::CPPTYPE_UINT64: return {{"type", "string"}, {"pattern", "^-?[0-9]+$"}};
      case Field::CPPTYPE_FLOAT:
      case Field::CPPTYPE_DOUBLE: return {{"type", "number"}};
      case Field::CPPTYPE_ENUM: return EnumSchema(*field.enum_type());
      case Field::CPPTYPE_STRING: break;
    }
    if (field.type() == Field::TYPE_BYTES)
      return {{"type", "string"}, {"contentEncoding", "base64"}};
    return {{"type", "string"}};
  }

  static Schema EnumSchema(const google::protobuf::EnumDescriptor& type) {
    Schema schema = {{"type", "string"}};
    for (int i = 0; i < type.value_count(); ++i) schema["enum"].push_back(type.value(i)->name());
    return schema;
  }

  Schema& schemas_;
};

std::string_view EmbeddedFile(std::string_view name) {
  return std::ranges::find(OpenApiFiles(), name, &page::File::name)->content;
}

std::string WriteDescription() {
  // The descriptors that are compiled in have lost their comments.
  google::protobuf::FileDescriptorSet files;
  google::protobuf::DescriptorPool pool;
  const bool parsed = files.ParseFromString(EmbeddedFile("detection.binpb"));
  const auto* proto = parsed ? pool.BuildFile(files.file(0)) : nullptr;
  if (proto == nullptr) throw Error(Code::kInternal, "The embedded proto cannot be read.");

  Schema document = Schema::parse(EmbeddedFile("openapi.json"));
  document["info"]["version"] = BOXSERVE_VERSION;
  Schema& schemas = document["components"]["schemas"];
  SchemaWriter writer(schemas);
  for (const char* name : {"DetectRequest", "DetectResponse", "GetModelResponse",
                           "ListModelsResponse", "ListDevicesResponse", "Status"}) {
    writer.Refer(*proto->FindMessageTypeByName(name));
  }
  schemas["DetectRequest"]["properties"]["image"] = {
      {"type", "string"},
      {"description", "An image file in base64, or as a data URL. The same as encodedImage."}};
  return document.dump(1) + '\n';
}

}  // namespace

const std::string& OpenApiDescription() {
  static const std::string description = WriteDescription();
  return description;
}

}  // namespace boxserve::http
