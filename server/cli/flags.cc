#include "server/cli/flags.h"

#include <climits>
#include <memory>

#include "core/base/log.h"
#include "core/base/strings.h"
#include "server/cli/commands.h"
#include "server/cli/values.h"
#include "server/http/origin.h"
#include "server/serve.h"

namespace boxserve::cli {
namespace {

constexpr int kMany = 1'000'000;

// Adds flags to a command under one heading.
class Group {
 public:
  enum Source { kCommandLine, kAlsoEnvironment };

  Group(Command& command, const char* heading, Source source = kAlsoEnvironment)
      : command_(command), heading_(heading), source_(source) {}

  Group& Add(const std::string& name, Value value, const char* help) {
    std::string variable;
    if (source_ == kAlsoEnvironment) {
      variable = "BOXSERVE_";
      for (const char c : name.substr(2)) variable += c == '-' ? '_' : std::toupper(c);
    }
    command_.flags.push_back({name, std::move(value), help, heading_, variable});
    return *this;
  }

 private:
  Command& command_;
  const char* heading_;
  Source source_;
};

void AddDeviceFlags(Command& command, EngineOptions& engine) {
  DeviceOptions& device = engine.device;
  Group(command, "Devices")
      .Add("--device", CommaList(device.devices, "auto|cpu|cuda[:N],..."), "Where models run")
      .Add("--fallback", Switch(device.fallback),
           "Move to the CPU what a GPU cannot do; if off, that is an error")
      .Add("--precision",
           Choice(device.precision, {{"fp32", Precision::kFp32},
                                     {"tf32", Precision::kTf32},
                                     {"fp16", Precision::kFp16},
                                     {"bf16", Precision::kBf16},
                                     {"int8", Precision::kInt8}}),
           "Arithmetic on GPUs; or int8, on the CPU")
      .Add("--threads", Integer(device.threads, 0, 1024),
           "CPU threads for all models together; 0 follows the CPU quota")
      .Add("--gpu-memory-limit", Bytes(device.gpu_memory_limit_bytes, 0),
           "Memory to use on each GPU; 0 means all")
      .Add("--gpu-idle-release", Duration(device.gpu_idle_release),
           "Idle time before a GPU's caches are freed")
      .Add("--gpu-retry-interval", Duration(device.gpu_retry_interval),
           "A GPU's cool-down after it runs out of memory")
      .Add("--gpu-layout",
           Choice(device.gpu_layout, {{"auto", GpuLayout::kAuto},
                                      {"channels-first", GpuLayout::kChannelsFirst},
                                      {"channels-last", GpuLayout::kChannelsLast}}),
           "The order of a tensor's axes in a GPU's memory")
      .Add("--stall-timeout", Duration(device.stall_timeout),
           "How long one run may take before it is stopped, or its GPU retired; 0 means for ever")
      .Add("--max-batch", Integer(device.max_batch, 0, 1024),
           "Images that may run together; 0 means 8 on a GPU and 1 on the CPU")
      .Add("--max-batch-wait", Duration(engine.max_batch_wait),
           "How long a busy server may hold an image to fill a batch");
}

// Gives the function that puts the settings into force.
std::function<void()> AddLogFlags(Command& command, log::Level initial) {
  const auto level = std::make_shared<log::Level>(initial);
  const auto format = std::make_shared<log::Format>(log::Format::kText);
  Group(command, "Logging")
      .Add("--log-level",
           Choice(*level, {{"debug", log::Level::kDebug},
                           {"info", log::Level::kInfo},
                           {"warning", log::Level::kWarning},
                           {"error", log::Level::kError},
                           {"off", log::Level::kOff}}),
           "The least that is logged")
      .Add("--log-format",
           Choice(*format, {{"text", log::Format::kText}, {"json", log::Format::kJson}}),
           "Either way, one line for each event on standard error");
  return [level, format] { log::Configure(*level, *format); };
}

void AddLimitFlags(Command& command, ServeOptions& options) {
  Limits& limits = options.engine.limits;
  Group(command, "Limits")
      .Add("--max-request-bytes", Bytes(options.max_request_bytes, 1, int64_t{1} << 30),
           "One request's image")
      .Add("--max-pixels", Pixels(limits.max_pixels), "One image, by its header")
      .Add("--max-tiles", Integer(limits.max_tiles, 1, 4096), "Tiles of one image")
      .Add("--max-input-size", Integer(limits.max_input_size, 32, 16'384),
           "The input_size that a request may ask for, beyond its model's own")
      .Add("--max-queue", Integer(limits.max_queue, 1, kMany), "Unanswered requests for each model")
      .Add("--max-requests-in-flight", Integer(limits.max_requests_in_flight, 1, kMany),
           "Unanswered requests in all")
      .Add("--max-bytes-in-flight", Bytes(limits.max_bytes_in_flight, 1), "Their images")
      .Add("--max-pixels-in-flight", Pixels(limits.max_pixels_in_flight), "Their pixels")
      .Add("--max-upload-bytes", Bytes(options.max_upload_bytes, 1 << 20),
           "Large requests that are still arriving, on each API port")
      .Add("--client-timeout", Duration(options.client_timeout),
           "How long a client may take over a handshake, or each 64KiB sent or received")
      .Add("--max-streams", Integer(options.max_streams, 1, kMany),
           "Open DetectStream and Track calls")
      .Add("--stream-window", Integer(options.stream_window, 1, 1024),
           "Unanswered frames of one stream");
}

void AddModelFlags(Command& command, EngineOptions& engine) {
  const Value load_timeout{"DURATION", "", [&engine](const std::string& text) {
                             Duration(engine.load_timeout.emplace()).set(text);
                           }};
  Group(command, "Models")
      .Add("--models", Path(engine.models, "DIR"), "The model folder")
      .Add("--model-config", Path(engine.model_config, "DIR"),
           "A folder whose NAME.yaml replaces the one beside a model")
      .Add("--default-model", Text(engine.default_model, "NAME"), "For requests that name none")
      .Add("--only-model", Text(engine.only_model, "NAME"), "Leave the folder's other models alone")
      .Add("--poll-interval", Duration(engine.poll_interval),
           "How often the folder is checked for changes; 0 leaves that to SIGHUP")
      .Add("--load",
           Choice(engine.load,
                  {{"eager", LoadPolicy::kEager}, {"on-demand", LoadPolicy::kOnDemand}}),
           "Load each model when it appears, or at its first request")
      .Add("--model-memory-limit", Bytes(engine.model_memory_limit_bytes, 0),
           "Above this, the least recently used models are evicted; 0 means no limit")
      .Add("--load-timeout", load_timeout,
           "How long one load may take; by default five stall timeouts, and 0 means for ever");
}

Command ServeCommand() {
  const auto options = std::make_shared<ServeOptions>();
  const Value origins{"ORIGIN,...|*", "",
                      [&origins = options->allowed_origins](const std::string& text) {
                        for (const std::string_view item : Split(text, ','))
                          origins.push_back(http::ParseOrigin(item));
                      },
                      Value::Count::kMany};
  Command command{"serve", "Serve every model in a folder"};
  AddModelFlags(command, options->engine);
  Group(command, "Network")
      .Add("--grpc", HostAndPort(options->grpc), "The gRPC API; port 0 takes a free one")
      .Add("--http", HostAndPortOrOff(options->http), "The HTTP API")
      .Add("--metrics", HostAndPortOrOff(options->metrics), "Metrics and probes, in plain HTTP")
      .Add("--max-connection-age", Duration(options->max_connection_age),
           "When gRPC clients are asked to reconnect, and so rebalance; 0 means never");
  Group(command, "Security")
      .Add("--tls-cert", Path(options->tls.certificate, "FILE"), "PEM chain for both API ports")
      .Add("--tls-key", Path(options->tls.key, "FILE"), "Its PEM key")
      .Add("--tls-client-ca", Path(options->tls.peer_ca, "FILE"),
           "Demand client certificates signed by this CA")
      .Add("--token-file", Path(options->token_file, "FILE"), "Demand this bearer token")
      .Add("--allowed-hosts", CommaList(options->allowed_hosts, "NAME,..."),
           "Names that HTTP answers to, besides localhost and IP addresses")
      .Add("--allowed-origins", origins, "Other origins whose web pages may call the HTTP API");
  AddDeviceFlags(command, options->engine);
  AddLimitFlags(command, *options);
  Group(command, "Supervision")
      .Add("--liveness",
           Choice(options->liveness, {{"process", Liveness::kProcess}, {"gpu", Liveness::kGpu}}),
           "With gpu, /healthz also fails once a GPU is lost")
      .Add("--shutdown-delay", Duration(options->shutdown_delay),
           "How long to go on serving after SIGTERM has turned readiness off")
      .Add("--drain-timeout", Duration(options->engine.drain_timeout),
           "How long one run or load may then still take");
  const auto configure_log = AddLogFlags(command, log::Level::kInfo);
  Group(command, "Logging")
      .Add("--log-requests", Switch(options->log_requests),
           "Log every request, not only the bad ones");
  command.run = [options, configure_log]() -> int {
    configure_log();
    Serve(*options);
  };
  return command;
}

void AddQueryFlags(Command& command, Query& query) {
  const auto number = [](std::optional<float>& setting) {
    return Value{"0..1", "", [&setting](const std::string& text) { setting = ParseFinite(text); }};
  };
  const auto count = [](std::optional<int>& setting) {
    return Value{"N", "",
                 [&setting](const std::string& text) { setting = ParseInteger(text, 1, INT_MAX); }};
  };
  const Value ids{"N,...", "",
                  [&query](const std::string& text) { ParseIntegers(text, query.class_ids); },
                  Value::Count::kMany};
  const Value scores{
      "LABEL:SCORE,...", "",
      [&query](const std::string& text) { ParseLabelScores(text, query.label_min_scores); },
      Value::Count::kMany};
  Group(command, "Request", Group::kCommandLine)
      .Add("images", Paths(query.images, "PATH"), "Images, or folders of them")
      .Add("--model", Text(query.model, "NAME|FILE"),
           "A model's name, or a model's file to run in this process")
      .Add("--min-score", number(query.min_score), "Keep detections that score above this")
      .Add("--label-min-scores", scores, "In place of --min-score, for these labels")
      .Add("--nms-iou", number(query.nms_iou), "The overlap at which the weaker box is dropped")
      .Add("--agnostic-nms", Present(query.agnostic_nms), "Drop it even if it is of another class")
      .Add("--max-detections", count(query.max_detections), "The most detections in an image")
      .Add("--labels", CommaList(query.labels, "LABEL,..."), "Keep only these")
      .Add("--class-ids", ids, "Keep only these classes, by number")
      .Add("--input-size", count(query.input_size), "The side that the network sees the image at")
      .Add("--masks", Present(query.with_masks), "Ask a segmentation model for masks")
      .Add("--tiling", Present(query.tiling), "Also search overlapping tiles, for small objects")
      .Add("--tile-size", Integer(query.tile_size, 0, kMany),
           "The same, with tiles of this many pixels");
}

void AddServerFlags(Command& command, Target& target) {
  const Value server{"HOST:PORT", ServeOptions().grpc.ToString(),
                     [&target](const std::string& text) { target.server = ParseAddress(text); }};
  Group(command, "Server", Group::kCommandLine)
      .Add("--server", server, "A server's gRPC address")
      .Add("--timeout", Duration(target.timeout), "Each request's deadline; 0 means none")
      .Add("--tls", Present(target.tls), "Use TLS, trusting the usual authorities")
      .Add("--tls-ca", Path(target.certificates.peer_ca, "FILE"), "Use TLS, trusting this CA")
      .Add("--tls-server-name", Text(target.tls_server_name, "NAME"),
           "Use TLS, expecting a certificate for this name")
      .Add("--tls-cert", Path(target.certificates.certificate, "FILE"), "A client certificate")
      .Add("--tls-key", Path(target.certificates.key, "FILE"), "Its key");
  Group(command, "Server")
      .Add("--token-file", Path(target.token_file, "FILE"), "The server's bearer token");
}

void AddTargetFlags(Command& command, Target& target) {
  AddServerFlags(command, target);
  Group(command, "Models")
      .Add("--models", Path(target.engine.models, "DIR"),
           "Unless --server is given, run this folder's model in this process");
  AddDeviceFlags(command, target.engine);
}

// The other commands print what matters themselves, so their log starts out quiet.
template <typename Options>
Command Finish(Command command, const std::shared_ptr<Options>& options,
               int (*run)(const Options&)) {
  if constexpr (requires { options->json; }) {
    Group(command, "Output", Group::kCommandLine)
        .Add("--json", Present(options->json), "Print JSON");
  }
  command.run = [options, run, configure_log = AddLogFlags(command, log::Level::kOff)] {
    configure_log();
    return run(*options);
  };
  return command;
}

Command DetectCommand() {
  const auto options = std::make_shared<DetectOptions>();
  Command command{"detect", "Find objects in images, through a server or in this process"};
  AddQueryFlags(command, options->query);
  Group(command, "Output", Group::kCommandLine)
      .Add("--draw", Path(options->draw, "DIR"), "Write annotated images into this folder")
      .Add("--format",
           Choice(options->format, {{"coco", LabelFormat::kCoco}, {"yolo", LabelFormat::kYolo}}),
           "Write the results as a dataset's labels")
      .Add("--out", Path(options->out, "DIR"), "The folder of that dataset");
  AddTargetFlags(command, options->target);
  return Finish(std::move(command), options, Detect);
}

Command BenchCommand() {
  const auto options = std::make_shared<BenchOptions>();
  const Value rate{"PER_SECOND", "", [&rate = options->rate](const std::string& text) {
                     rate = ParseFinite(text);
                     if (rate >= 0.001 && rate <= kMany) return;
                     throw Error(Code::kInvalidArgument, "expected 0.001 to {}.", kMany);
                   }};
  Command command{"bench", "Put load on a server, and report throughput, latency and codes"};
  AddQueryFlags(command, options->query);
  Group(command, "Load", Group::kCommandLine)
      .Add("--concurrency", Integer(options->concurrency, 1, 10'000),
           "Callers that each send as soon as they are answered")
      .Add("--rate", rate, "Send on this schedule instead, whatever the server does")
      .Add("--duration", Duration(options->duration), "How long to send")
      .Add("--requests", Integer(options->requests, 0, INT_MAX), "Send this many instead")
      .Add("--warmup", Integer(options->warmup, 0, kMany), "Unmeasured requests sent first");
  AddTargetFlags(command, options->target);
  return Finish(std::move(command), options, Bench);
}

Command CheckCommand() {
  const auto options = std::make_shared<CheckOptions>();
  Command command{"check", "Send a generated image to each of a server's models"};
  AddServerFlags(command, options->target);
  Group(command, "Server", Group::kCommandLine)
      .Add("--wait", Duration(options->wait), "How long the server may take to come up and load");
  return Finish(std::move(command), options, Check);
}

Command InspectCommand() {
  const auto options = std::make_shared<DescribeOptions>();
  Command command{"inspect", "Say what a model file is, and how it would be served"};
  Group(command, "Model", Group::kCommandLine)
      .Add("file", Path(options->engine.models, "FILE"), "A TorchScript or ONNX file");
  AddDeviceFlags(command, options->engine);
  return Finish(std::move(command), options, Inspect);
}

Command CalibrateCommand() {
  const auto options = std::make_shared<CalibrateOptions>();
  Command command{"calibrate", "Measure a model on your photos, so that it can run in int8"};
  Group(command, "Model", Group::kCommandLine)
      .Add("file", Path(options->model, "FILE"), "A TorchScript or ONNX file")
      .Add("photos", Paths(options->photos, "PATH"), "A few dozen photos, or folders of them");
  return Finish(std::move(command), options, CalibrateModel);
}

Command DoctorCommand() {
  const auto options = std::make_shared<DescribeOptions>();
  Command command{"doctor", "Test the devices, and say what falls back and what to do about it"};
  Group(command, "Models")
      .Add("--models", Path(options->engine.models, "DIR"), "Also show where these would run");
  AddDeviceFlags(command, options->engine);
  return Finish(std::move(command), options, Doctor);
}

}  // namespace

std::vector<Command> Commands() {
  return {ServeCommand(), DetectCommand(), InspectCommand(),  DoctorCommand(),
          BenchCommand(), CheckCommand(),  CalibrateCommand()};
}

}  // namespace boxserve::cli
