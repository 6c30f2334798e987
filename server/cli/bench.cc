#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>

#include "core/base/text.h"
#include "server/cli/commands.h"
#include "server/cli/detector.h"
#include "server/cli/image_files.h"
#include "server/cli/json.h"
#include "server/cli/table.h"
#include "server/files.h"

namespace boxserve::cli {
namespace {

using Requests = std::vector<std::shared_ptr<const v1::DetectRequest>>;
using Seconds = std::chrono::duration<double>;
using Milliseconds = std::chrono::duration<double, std::milli>;

// The replies that had one code.
struct Tally {
  std::vector<double> latencies_ms;
  std::string first_message;
};

struct Results {
  std::map<std::string_view, Tally> by_code;
  int64_t sent = 0;
  int64_t batch_sizes = 0;  // Summed over the served requests.
  double seconds = 0;
};

class LoadGenerator {
 public:
  LoadGenerator(Detector& detector, const Requests& requests)
      : detector_(detector), requests_(requests) {}

  // At a fixed rate, latency counts from when a request was due. So a stall, of the server or of
  // this program, shows in every request that it delayed and not in just one.
  Results Run(const BenchOptions& options) {
    const Clock::time_point start = Clock::now();
    for (int64_t i = 0; options.requests == 0 || i < options.requests; ++i) {
      if (options.rate == 0) WaitForFewerThan(options.concurrency);
      const Clock::time_point due =
          options.rate == 0
              ? Clock::now()
              : start + std::chrono::round<Clock::duration>(Seconds(i / options.rate));
      if (options.requests == 0 && i > 0 && due >= start + options.duration) break;
      std::this_thread::sleep_until(due);
      Send(due);
    }
    WaitForFewerThan(1);
    results_.seconds = Seconds(Clock::now() - start).count();
    // The last request of a schedule has its whole interval, however soon it is answered.
    if (options.rate > 0) {
      results_.seconds = std::max(results_.seconds, results_.sent / options.rate);
    }
    return std::move(results_);
  }

 private:
  void Send(Clock::time_point due) {
    {
      const std::lock_guard lock(mutex_);
      ++unanswered_;
    }
    detector_.Detect(
        requests_[results_.sent++ % requests_.size()], [this, due](const Reply& reply) {
          const Milliseconds latency = Clock::now() - due;
          const std::lock_guard lock(mutex_);
          Tally& tally = results_.by_code[Name(static_cast<Code>(reply.status().code()))];
          if (tally.latencies_ms.empty()) tally.first_message = reply.status().message();
          tally.latencies_ms.push_back(latency.count());
          results_.batch_sizes += reply.response().execution().batch_size();
          --unanswered_;
          answered_.notify_all();
        });
  }

  void WaitForFewerThan(int count) {
    std::unique_lock lock(mutex_);
    answered_.wait(lock, [&] { return unanswered_ < count; });
  }

  Detector& detector_;
  const Requests& requests_;
  std::mutex mutex_;
  std::condition_variable answered_;
  int unanswered_ = 0;
  Results results_;
};

// Percentiles are by nearest rank, so each is a latency that occurred.
std::vector<std::pair<const char*, double>> Summarize(std::vector<double> latencies) {
  std::ranges::sort(latencies);
  const size_t count = latencies.size();
  const auto at = [&](size_t per_mille) {
    const size_t rank = (count * per_mille + 999) / 1000;  // Rounded up, and counted from 1.
    return latencies[rank - 1];
  };
  return {{"mean", std::reduce(latencies.begin(), latencies.end()) / count},
          {"p50", at(500)},
          {"p90", at(900)},
          {"p99", at(990)},
          {"p999", at(999)},
          {"max", at(1000)}};
}

size_t Served(const Results& results) {
  const auto served = results.by_code.find(Name(Code::kOk));
  return served == results.by_code.end() ? 0 : served->second.latencies_ms.size();
}

double MeanBatch(const Results& results) {
  return static_cast<double>(results.batch_sizes) / std::max<size_t>(Served(results), 1);
}

double Rounded(double value, int decimals) {
  const double scale = std::pow(10, decimals);
  return std::round(value * scale) / scale;
}

void PrintJson(const Results& results) {
  Json codes = Json::object();
  for (const auto& [code, tally] : results.by_code) {
    Json latencies;
    for (const auto& [name, value] : Summarize(tally.latencies_ms)) {
      latencies[name] = Rounded(value, 3);
    }
    codes[std::string(code)] = {{"count", tally.latencies_ms.size()},
                                {"latencyMs", latencies},
                                {"message", tally.first_message}};
  }
  PrintJsonLine({{"requests", results.sent},
                 {"seconds", Rounded(results.seconds, 3)},
                 {"goodput", Rounded(Served(results) / results.seconds, 3)},
                 {"meanBatchSize", Rounded(MeanBatch(results), 2)},
                 {"codes", codes}});
}

void PrintTable(const Results& results) {
  fmt::print("{} requests in {:.2f} s: {:.1f} served a second, in batches of {:.1f}\n\n",
             results.sent, results.seconds, Served(results) / results.seconds, MeanBatch(results));
  Rows rows = {{"code", "count", "mean ms", "p50", "p90", "p99", "p99.9", "max"}};
  std::string messages;
  for (const auto& [code, tally] : results.by_code) {
    rows.push_back({std::string(code), std::to_string(tally.latencies_ms.size())});
    for (const auto& figure : Summarize(tally.latencies_ms)) {
      rows.back().push_back(fmt::format("{:.1f}", figure.second));
    }
    if (!tally.first_message.empty()) {
      messages += fmt::format("\n{}: {}\n", code, Printable(tally.first_message));
    }
  }
  fmt::print("{}{}", Table(rows, "lrrrrrrr"), messages);
}

}  // namespace

int Bench(const BenchOptions& options) {
  const std::unique_ptr<Detector> detector = Detector::Open(options.target, options.query);
  Requests requests;
  for (const ImageFile& file : FindImages(options.query.images)) {
    if (!file.problem.empty()) {
      throw Error(Code::kInvalidArgument, "{}: {}", file.path.string(), file.problem);
    }
    requests.push_back(detector->RequestFor(ReadFile(file.path)));
  }
  if (options.warmup > 0) {
    LoadGenerator(*detector, requests).Run({.concurrency = 1, .requests = options.warmup});
  }
  const Results results = LoadGenerator(*detector, requests).Run(options);
  (options.json ? PrintJson : PrintTable)(results);
  return Served(results) > 0 ? 0 : 1;
}

}  // namespace boxserve::cli
