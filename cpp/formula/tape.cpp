#include "formula/tape.hpp"

#include <algorithm>
#include <stdexcept>

namespace rootn {
namespace {

struct OperationInfo {
  std::string_view name;
  double cost;
};

// In the order of Opcode.
constexpr OperationInfo kOperations[] = {
#define X(name, cost, value) {#name, cost},
    ROOTN_OPERATIONS(X)
#undef X
        {"special", 400},
    {"sum", 1},
    {"dot", 1},
    {"dot3", 1},
    {"sum_log", 2}};

}  // namespace

std::vector<Instruction> Tape::assemble_code(const std::vector<Line>& lines) {
  std::vector<Instruction> code;
  for (const auto& [name, target, a, b, c, p, q] : lines) {
    const auto* info = std::ranges::find(kOperations, name, &OperationInfo::name);
    if (info != std::end(kOperations))
      code.push_back({Opcode(info - kOperations), target, a, b, c, p, q, nullptr});
    else if (const auto function = find_special_function(name))
      code.push_back({Opcode::special, target, a, b, c, p, q, function});
    else
      throw std::invalid_argument("unknown operation " + name);
  }
  return code;
}

double Tape::estimate_row_cost() const {
  double total = 0;
  for (const Instruction& line : row_code) total += kOperations[int(line.op)].cost;
  return total;
}

}  // namespace rootn
