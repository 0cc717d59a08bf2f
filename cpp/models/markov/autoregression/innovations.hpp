// Hamilton's autoregression:
//
//   y_t - mean(s_t) = sum over k of phi_k(s_t) (y_{t-k} - mean(s_{t-k})) + sd(s_t) e_t.
//
// A state is the last p + 1 regimes: the number whose digit k, in base N, is s_{t-k}.
#pragma once

#include <cstdint>

#include "models/markov/chain/parameter_index_matrix.hpp"
#include "models/markov/chain/term.hpp"

namespace rootn::hmm {

/// Columns of the (N, 2 + p) coefficients. phi_k is column kSd + k.
inline constexpr int kMean = 0, kSd = 1;

/// The log-density of y given its lags, in each state.
std::shared_ptr<const Term> innovations(Matrix values,  // (rows, 1 + p): y or NaN, and its lags
                                        const ParameterIndexMatrix& coefficients);

/// Turns standard normals into the series, in place. Rows that are `given` stay as they are, and
/// the first p must be among them.
void autoregress(const Matrix& coefficients, const std::int64_t* regimes, const bool* given,
                 Index rows, double* y);

}  // namespace rootn::hmm
