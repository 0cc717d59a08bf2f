// k-means clusters of rows.
#pragma once

#include "models/markov/large/random.hpp"
#include "models/markov/large/row_table.hpp"

namespace rootn::hmm::large {

/// The cluster of each row. It finds `oversampling` times too many clusters from k-means++ seeds,
/// and merges them by Ward's criterion, so that a true cluster is rarely missed.
std::vector<int> cluster_rows(const RowTable& features, int cluster_count, int oversampling,
                              Random& random);

}  // namespace rootn::hmm::large
