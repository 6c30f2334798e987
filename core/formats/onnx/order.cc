#include "core/formats/onnx/order.h"

#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "core/formats/onnx/operators/operator.h"

namespace boxserve::onnx {
namespace {

struct Dependencies {
  bool needed = false;
  bool varies = false;  // It depends on an input of the model.
  int waits_for = 0;
  std::vector<size_t> readers;
};

std::unordered_map<std::string, size_t> ProducersIn(const Graph& graph) {
  std::unordered_map<std::string, size_t> producers;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string& output : graph.nodes[index].outputs) {
      if (output.empty()) continue;
      const bool is_new = producers.emplace(output, index).second;
      if (!is_new || graph.constants.contains(output)) {
        throw BadGraph("it defines {} twice", Quoted(output));
      }
    }
  }
  return producers;
}

std::vector<Dependencies> TraceBack(const Graph& graph) {
  const auto producers = ProducersIn(graph);
  std::vector<Dependencies> nodes(graph.nodes.size());
  std::vector<size_t> pending;
  const auto need = [&](size_t index) {
    if (!nodes[index].needed) pending.push_back(index);
    nodes[index].needed = true;
  };
  for (const std::string& output : graph.outputs) {
    if (producers.contains(output)) need(producers.at(output));
  }
  while (!pending.empty()) {
    const size_t index = pending.back();
    pending.pop_back();
    for (const std::string& name : graph.nodes[index].Reads()) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) {
        nodes[index].varies |= !graph.constants.contains(name);
        continue;
      }
      need(producer->second);
      nodes[producer->second].readers.push_back(index);
      ++nodes[index].waits_for;
    }
  }
  return nodes;
}

}  // namespace

void OrderNodes(Graph& graph) {
  std::vector<Dependencies> nodes = TraceBack(graph);

  // The CPU fuses only layers that are neighbours, so anything else waits while a layer can run.
  std::set<std::pair<bool, size_t>> ready;
  const auto release = [&](size_t index) {
    const Operator* op = FindOperator(graph.nodes[index].op);
    ready.emplace(nodes[index].varies && (op == nullptr || !op->is_layer), index);
  };
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (nodes[index].needed && nodes[index].waits_for == 0) release(index);
  }
  std::vector<Node> ordered;
  while (!ready.empty()) {
    const size_t index = ready.extract(ready.begin()).value().second;
    for (Graph* branch : graph.nodes[index].Branches()) OrderNodes(*branch);
    ordered.push_back(std::move(graph.nodes[index]));
    for (const size_t reader : nodes[index].readers) {
      nodes[reader].varies |= nodes[index].varies;
      if (--nodes[reader].waits_for == 0) release(reader);
    }
  }

  const auto stuck = std::ranges::find_if(nodes, [](const auto& one) { return one.waits_for > 0; });
  if (stuck != nodes.end()) {
    throw BadGraph("its nodes form a cycle, on which the making of {} waits",
                   Quoted(graph.nodes[stuck - nodes.begin()].outputs.back()));
  }
  graph.nodes = std::move(ordered);
}

}  // namespace boxserve::onnx
