#include "models/markov/hmm/binning.hpp"

#include <numeric>

namespace rootn::hmm {
namespace {

struct BinningOptions {
  /// Unless values are tied, a bin holds at most the inverse of this fraction of the rows. So a
  /// state with 2% of them spans four bins, however narrow it is.
  Index min_bin_count = 192;
  /// In standard deviations of each column. It keeps the bins narrow in the tails.
  double max_width = 0.05;
  /// With more bins for each row, the table saves too little.
  double max_bins_per_row = 0.6;
};
constexpr BinningOptions kBinningOptions;

/// An emission term with the table and the codes that it reads.
struct BinnedTerm {
  std::vector<double> cells, codes;
  std::optional<FormulaTerm> term;
};

/// The standard deviation of the finite values of a column.
double compute_column_sd(const FormulaTerm& term, int column) {
  double count = 0, mean = 0, sum_of_squares = 0;
  for (Index t = 0; t < term.rows; ++t) {
    const double x = term.datum(column, t), deviation = x - mean;
    if (!std::isfinite(x)) continue;
    mean += deviation / ++count;
    sum_of_squares += deviation * (x - mean);
  }
  return std::sqrt(sum_of_squares / count);
}

}  // namespace

Model bin_observations(const Model& model, Binning binning) {
  const Chain& chain = *model.chain;
  const FormulaTerm& emission = model.emission();
  const Index rows = chain.rows();
  const int column_count = emission.get_column_count();
  if (emission.codes || emission.rows != rows || !column_count) return model;

  std::vector<double> keys(rows);  // the first column, with NaN last
  for (Index t = 0; t < rows; ++t) keys[t] = std::fmin(emission.datum(0, t), kInfinity);
  const auto get_key = [&](Index t) { return keys[t]; };
  std::vector<Index> order(rows), representatives;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, get_key);
  std::vector<double> max_widths(column_count);
  for (int c = 0; c < column_count && binning == Binning::nearly_equal; ++c)
    max_widths[c] = kBinningOptions.max_width * compute_column_sd(emission, c);
  const auto are_close = [&](Index s, Index t) {
    for (int c = 0; c < column_count; ++c) {
      const double x = emission.datum(c, s), y = emission.datum(c, t);
      if (!(std::abs(x - y) <= max_widths[c] || x == y || (x != x && y != y))) return false;
    }
    return true;
  };

  const auto binned = std::make_shared<BinnedTerm>();
  binned->codes.resize(rows);
  const Index max_size = 1 + rows / kBinningOptions.min_bin_count;
  for (Index begin = 0, end; begin < rows; begin = end) {
    // A bin grows by whole groups of ties, so a large group has a bin of its own.
    double sum = 0;
    for (end = begin; end < rows && are_close(order[begin], order[end]);) {
      Index next = end + 1;
      while (next < rows && get_key(order[next]) == get_key(order[end]) &&
             are_close(order[begin], order[next]))
        ++next;
      if (end > begin && next - begin > max_size) break;
      for (; end < next; ++end)
        sum += get_key(order[end]), binned->codes[order[end]] = representatives.size();
    }
    const auto get_distance = [&](Index t) { return std::abs(get_key(t) - sum / (end - begin)); };
    representatives.push_back(
        *std::ranges::min_element(order.begin() + begin, order.begin() + end, {}, get_distance));
  }
  const Index bin_count = representatives.size();
  if (bin_count > kBinningOptions.max_bins_per_row * rows) return model;

  Table table{{}, bin_count};
  binned->cells.reserve(bin_count * column_count);
  for (int c = 0; c < column_count; ++c) {
    table.columns.push_back(binned->cells.data() + c * bin_count);
    for (const Index t : representatives) binned->cells.push_back(emission.datum(c, t));
  }
  FormulaTerm& term = binned->term.emplace(emission.replace_data(std::move(table)));
  term.codes = binned->codes.data();
  term.cost_per_row *= double(bin_count) / rows;
  return {std::make_shared<Chain>(chain.parameters, std::shared_ptr<const Term>(binned, &term),
                                  chain.transition, chain.entries, chain.start, chain.stationary,
                                  chain.offsets),
          model.hints};
}

}  // namespace rootn::hmm
