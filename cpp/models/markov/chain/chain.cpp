#include "models/markov/chain/chain.hpp"

#include <map>
#include <numeric>

namespace rootn::hmm {
namespace {

constexpr Index kMaxStreamedLength = 4096, kMaxStoredLength = 1024;

using End = int Entry::*;

Adjacency group_entries(const std::vector<Entry>& entries, int states, End key_end,
                        End linked_end) {
  Adjacency result{std::vector<int>(states + 1), std::vector<Adjacency::Link>(entries.size())};
  for (const Entry& entry : entries) ++result.starts[entry.*key_end + 1];
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  std::vector<int> next = result.starts;
  for (int e = 0; e < std::ssize(entries); ++e)
    result.links[next[entries[e].*key_end]++] = {entries[e].*linked_end, e};
  return result;
}

std::vector<DerivativeGroup> group_derivatives(const std::vector<Entry>& entries,
                                               const std::vector<JacobianNonzero>& nonzeros,
                                               End key_end, End linked_end) {
  std::map<std::pair<int, int>, std::vector<Adjacency::Link>> links_by_key;
  for (int s = 0; s < std::ssize(nonzeros); ++s) {
    const Entry& entry = entries[nonzeros[s].output];
    links_by_key[{entry.*key_end, nonzeros[s].parameter}].push_back({entry.*linked_end, s});
  }
  std::vector<DerivativeGroup> derivative_groups;
  for (auto& [key, links] : links_by_key)
    derivative_groups.push_back({key.first, key.second, std::move(links)});
  return derivative_groups;
}

}  // namespace

Chain::Chain(Index p, std::shared_ptr<const Term> emission_term,
             std::shared_ptr<const Term> transition_term, std::vector<Entry> nonzero_entries,
             std::shared_ptr<const Term> start_term, bool is_stationary, std::vector<Index> bounds)
    : parameters(p),
      states(emission_term->outputs),
      emission(std::move(emission_term)),
      transition(std::move(transition_term)),
      entries(std::move(nonzero_entries)),
      start(std::move(start_term)),
      stationary(is_stationary),
      offsets(std::move(bounds)),
      into(group_entries(entries, states, &Entry::to, &Entry::from)),
      out_of(group_entries(entries, states, &Entry::from, &Entry::to)),
      arrivals(group_derivatives(entries, transition->derivatives, &Entry::to, &Entry::from)),
      departures(group_derivatives(entries, transition->derivatives, &Entry::from, &Entry::to)),
      streamed(offsets, kMaxStreamedLength),
      stored(offsets, kMaxStoredLength) {}

double Chain::estimate_row_cost() const {
  const double transition_cost = transition->is_constant() ? 0 : transition->cost_per_row;
  return 20 + emission->cost_per_row + transition_cost + entries.size();
}

}  // namespace rootn::hmm
