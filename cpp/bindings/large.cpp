#include "bindings/common.hpp"
#include "models/markov/large/elliptical.hpp"
#include "models/markov/large/formula_adapter.hpp"
#include "models/markov/large/likelihood.hpp"
#include "models/markov/large/search.hpp"

namespace rootn::hmm::large {
namespace {

using SharedRows = std::shared_ptr<const RowTable>;
using IndexArray = py::array_t<std::int64_t, py::array::c_style | py::array::forcecast>;

template <class Integer>
std::vector<Integer> to_vector(const IndexArray& array) {
  return {array.data(), array.data() + array.size()};
}

Vector to_dense(const Array& array) { return Vector::Map(array.data(), array.size()); }

/// Both arrays have a row for each component.
hmm::ParameterIndexMatrix read_index_matrix(const std::pair<IndexArray, Array>& arrays) {
  const auto& [indices, constants] = arrays;
  require(indices.ndim() == 2 && indices.size() == constants.size(), "the arrays do not match");
  hmm::ParameterIndexMatrix matrix;
  matrix.indices.resize(indices.shape(1), indices.shape(0));
  matrix.known.resize(indices.shape(1), indices.shape(0));
  std::copy_n(indices.data(), indices.size(), matrix.indices.data());
  std::copy_n(constants.data(), constants.size(), matrix.known.data());
  return matrix;
}

void bind_terms(py::module_ m) {
  py::classh<RowTable>(m, "RowTable").def(py::init([](const Array& values) {
    require(values.ndim() == 2 && values.size(), "the values must be a matrix");
    RowTable table(values.shape(0), values.shape(1));
    std::copy_n(values.data(), values.size(), table.get_row(0));
    return table;
  }));

  py::class_<ProbabilityTable>(m, "ProbabilityTable")
      .def(py::init(
          [](const IndexArray& indices, const Array& constants, const IndexArray& offsets) {
            require(indices.size() == constants.size() && offsets.size() > 1 &&
                        offsets.at(offsets.size() - 1) == indices.size(),
                    "the arrays do not match");
            return ProbabilityTable{to_vector<int>(indices), to_dense(constants),
                                    to_vector<Index>(offsets)};
          }));

  using SharedTerm = std::shared_ptr<hmm::Term>;
  using Cells = const std::pair<IndexArray, Array>&;
  m.def("create_probability_term",
        [](const ProbabilityTable& table) -> SharedTerm { return create_probability_term(table); });
  m.def("create_categorical_term",
        [](const ProbabilityTable& table, SharedRows data) -> SharedTerm {
          return create_categorical_term(table, data);
        });
  m.def("create_elliptical_term",
        [](Cells locations, Cells scales, Cells df, const ProbabilityTable& weights,
           SharedRows data) -> SharedTerm {
          require(locations.first.shape(1) == data->get_column_count(), "wrong number of columns");
          return create_elliptical_term({read_index_matrix(locations), read_index_matrix(scales),
                                         read_index_matrix(df), weights},
                                        data);
        });
  m.def(
      "adapt_formula_term",
      [](std::shared_ptr<const hmm::FormulaTerm> term, int observed_column_count) -> SharedTerm {
        return adapt_formula_term(term, observed_column_count);
      },
      py::keep_alive<0, 1>());
}

void bind_likelihood(py::module_ m) {
  using ReleaseGil = py::call_guard<ScopedGilRelease>;
  py::classh<LargeLikelihood, Contrast>(m, "LargeLikelihood")
      .def(py::init([](std::shared_ptr<const hmm::Chain> chain, SharedRows data, int category_count,
                       const Array& frequencies, const Array& lower, const Array& upper,
                       const Flags& is_logarithmic, const IndexArray& simplex_index,
                       const std::vector<double>& simplex_totals, const Array& guess) {
             for (const auto& term : {chain->emission, chain->transition, chain->start})
               require(dynamic_cast<const EmTerm*>(term.get()), "the terms must be of this module");
             return std::make_unique<LargeLikelihood>(
                 Model{chain, nullptr, data, category_count, to_dense(frequencies)},
                 Domain{to_dense(lower), to_dense(upper), is_logarithmic,
                        to_vector<int>(simplex_index), simplex_totals, to_dense(guess)});
           }),
           py::keep_alive<1, 2>())
      .def("terms", &LargeLikelihood::compute_terms, ReleaseGil())
      .def("compute_hessian_block",
           [](const LargeLikelihood& likelihood, const Vector& theta,
              const std::vector<Index>& indices, py::handle progress) {
             const ScopedGilRelease released(progress);
             return likelihood.compute_hessian_block(theta, indices);
           })
      .def("find_maximum",
           [](const LargeLikelihood& likelihood, const Vector& start, py::handle progress) {
             const ScopedGilRelease released(progress);
             Optimum optimum = find_maximum(likelihood.get_model(), start);
             const char* status = optimum.is_converged()               ? "converged"
                                  : optimum.is_degenerate()            ? "degenerate"
                                  : optimum.status == Status::no_start ? "no_start"
                                                                       : "stalled";
             return std::tuple(status, std::move(optimum.theta), optimum.value,
                               std::vector{optimum.start_count, optimum.agreeing_count,
                                           optimum.degenerate_count});
           });
}

}  // namespace

void bind_module(py::module_ m) {
  bind_terms(m);
  bind_likelihood(m);
}

}  // namespace rootn::hmm::large

namespace rootn {
void bind_large(py::module_ m) { hmm::large::bind_module(m); }
}  // namespace rootn
