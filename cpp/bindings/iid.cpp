#include "bindings/common.hpp"
#include "contrast/batch.hpp"
#include "contrast/jeffreys_penalty.hpp"
#include "models/iid/firth.hpp"
#include "models/iid/integrated_likelihood.hpp"
#include "models/iid/sample.hpp"
#include "models/iid/sample_batch.hpp"

namespace rootn {
namespace {

using Columns = const std::vector<Array>&;

Table make_table(Columns columns, int expected) {
  require(std::ssize(columns) == expected, "wrong number of columns");
  return as_table(columns, columns[0].size());
}

RegressionProgram create_regression_program(
    Tape basis, Tape jacobian, Tape references, std::vector<Index> linear_indices,
    const std::vector<std::tuple<Index, std::string, double>>& named_rules,
    std::vector<std::vector<Index>> groups, bool is_exact) {
  std::vector<StartRule> rules;
  for (const auto& [index, name, exponent] : named_rules) {
    const StartKind kind = name == "rate"    ? StartKind::rate
                           : name == "phase" ? StartKind::phase
                                             : StartKind::balance;
    rules.push_back({index, kind, exponent});
  }
  return {basis, jacobian, references, linear_indices, rules, groups, is_exact};
}

// Arrays are not converted, so that those kept alive are the ones in use.
void bind_samples(py::module_ m) {
  py::class_<RegressionProgram>(m, "RegressionProgram").def(py::init(&create_regression_program));

  py::class_<LinearVariable>(m, "LinearVariable")
      .def(py::init<std::vector<Index>, std::vector<Index>, bool>());
  py::class_<PredictorProgram>(m, "PredictorProgram")
      .def(py::init<std::vector<LinearVariable>, int, Tape, Index>());

  py::class_<SampleProgram>(m, "SampleProgram")
      .def(py::init<RowProgram, Tape, Tape, bool, bool, std::vector<Integrand>,
                    std::optional<RegressionProgram>, std::optional<PredictorProgram>>());

  py::classh<Sample, Contrast>(m, "Sample")
      .def(py::init([](const SampleProgram& program, Columns columns, const RowMatrix& starts) {
             const Table table = make_table(columns, program.columns());
             const ScopedGilRelease released;
             return std::make_unique<Sample>(program, table, starts);
           }),
           "program"_a, "columns"_a.noconvert(), "starts"_a, py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>())
      .def("terms", &Sample::compute_terms, py::call_guard<ScopedGilRelease>());

  py::class_<SampleBatch, ContrastBatch>(m, "SampleBatch")
      .def(py::init([](const SampleProgram& program, Columns columns,
                       const py::array_t<Index, py::array::c_style | py::array::forcecast>&
                           offset_array) {
             const Table table = make_table(columns, program.columns());
             const std::vector offsets(offset_array.data(),
                                       offset_array.data() + offset_array.size());
             require(!offsets.empty() && !offsets[0] && std::ranges::is_sorted(offsets) &&
                         offsets.back() == table.rows,
                     "the offsets do not divide the table");
             return SampleBatch(program, table, offsets);
           }),
           "program"_a, "columns"_a.noconvert(), "offsets"_a, py::keep_alive<1, 2>(),
           py::keep_alive<1, 3>())
      .def_static(
          "reweighted",
          [](const SampleProgram& program, Columns columns, const Array& weights) {
            const Table table = make_table(columns, program.columns() - 1);
            require(program.weighted && weights.ndim() == 2 && weights.shape(1) == table.rows,
                    "the weights have the wrong shape");
            return SampleBatch(program, table, weights.data(), weights.shape(0));
          },
          "program"_a, "columns"_a.noconvert(), "weights"_a.noconvert(), py::keep_alive<0, 1>(),
          py::keep_alive<0, 2>(), py::keep_alive<0, 3>());
}

/// For each point: the status, I, V, A and G_ijj.
RowMatrix tabulate_expectations(const Expansion& expansion, const RowMatrix& points,
                                Index repeated_index) {
  const Index p = points.cols();
  RowMatrix table = RowMatrix::Constant(points.rows(), 1 + 2 * p * (p + 1), kNaN);
  parallel_for(points.rows(), points.rows() * expansion.estimate_evaluation_cost(), [&](Index i) {
    const Expectations expectations = expansion.at(points.row(i).transpose(), repeated_index);
    table(i, 0) = double(expectations.status);
    if (expectations.status != Regularity::regular) return;
    double* to = std::copy_n(expectations.information.data(), p * p, &table(i, 1));
    to = std::copy_n(expectations.inverse.data(), p * p, to);
    std::copy_n(expectations.repeated_third_derivatives.data(), p,
                std::copy_n(expectations.adjustment.data(), p, to));
  });
  return table;
}

void bind_corrections(py::module_ m) {
  py::class_<Factor>(m, "Factor")
      .def(py::init<Tape, std::optional<Integrand>, std::optional<Tape>, Matrix, bool>());

  py::class_<Expansion>(m, "Expansion")
      .def(py::init<std::vector<const Factor*>, RowMatrix, Vector, bool>(), py::keep_alive<1, 2>())
      .def("at", &tabulate_expectations, py::call_guard<ScopedGilRelease>());

  m.def("firth", [](const ContrastBatch& batch, const FeasibleSet& feasible_set,
                    const RowMatrix& starts, const Expansion& expansion, const Vector& counts) {
    require(starts.rows() == batch.size() && counts.size() == batch.size(),
            "wrong number of starts");
    const ScopedGilRelease released;
    return map_contrasts(batch, starts, feasible_set.size(), 20,
                         10 * expansion.estimate_evaluation_cost(),
                         [&](Index i, const Contrast& contrast, const Vector& start) {
                           return firth(contrast, feasible_set, expansion, counts[i], start);
                         });
  });

  py::classh<JeffreysPenaltyContrast, Contrast>(m, "JeffreysPenaltyContrast")
      .def(py::init<const Contrast&>(), py::keep_alive<1, 2>());

  m.def("estimate_jeffreys_distances", [](const ContrastBatch& batch, const RowMatrix& points) {
    require(points.rows() == batch.size(), "wrong number of points");
    const ScopedGilRelease released;
    return map_contrasts(batch, points, 1, 10 * points.cols(), 0,
                         [](Index, const Contrast& contrast, const Vector& theta) -> Vector {
                           const JeffreysPenaltyContrast penalized(contrast);
                           return Vector::Constant(1,
                                                   penalized.estimate_distance_to_maximum(theta));
                         });
  });

  m.def("integrated_mle", [](const ContrastBatch& batch, const FeasibleSet& feasible_set,
                             const RowMatrix& starts, Index index, bool scale, double half_period) {
    require(starts.rows() == batch.size(), "wrong number of starts");
    const ScopedGilRelease released;
    return map_contrasts(batch, starts, feasible_set.size(), 1000, 0,
                         [&](Index, const Contrast& contrast, const Vector& start) {
                           return integrated_mle(contrast, feasible_set,
                                                 {index, scale, half_period}, start);
                         });
  });
}

}  // namespace

void bind_iid(py::module_ m) {
  bind_samples(m);
  bind_corrections(m);
}

}  // namespace rootn
