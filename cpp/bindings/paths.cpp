#include "bindings/common.hpp"
#include "models/diffusion/direct/least_squares.hpp"
#include "models/diffusion/system/system_contrast.hpp"

namespace rootn {
namespace {

/// Any strides that are whole doubles.
using StridedArray =
    py::array_t<double, int(py::array::forcecast) | int(py::detail::npy_api::NPY_ARRAY_ALIGNED_)>;
using Indices = py::array_t<Index, py::array::c_style | py::array::forcecast>;

/// A view of arrays that the caller keeps alive.
sde::Segments as_segments(const Tape& tape, const std::vector<Array>& columns,
                          const Indices& begins, const Indices& lengths) {
  require(!columns.empty() && std::ssize(columns) == tape.column_input_count,
          "wrong number of columns");
  require(begins.size() == lengths.size(), "begins and lengths differ in number");
  const std::size_t count = begins.size();
  sde::Segments result{
      as_table(columns, columns[0].size()), {begins.data(), count}, {lengths.data(), count}};
  for (std::size_t i = 0; i < count; ++i)
    require(result.begins[i] >= 0 && result.lengths[i] >= 0 &&
                result.begins[i] + result.lengths[i] <= result.table.rows,
            "a data set lies outside the table");
  return result;
}

/// Appends a view of each path in `array`, whose last axis has the states if there are several.
void append_views(const StridedArray& array, bool is_stack, Index state_count,
                  std::vector<sde::PathView>& views) {
  const auto get_stride = [&](Index axis) {
    return axis < array.ndim() ? array.strides(axis) / Index(sizeof(double)) : 0;
  };
  const Index path_ndim = array.ndim() - is_stack;
  require(path_ndim == 2 ? array.shape(is_stack + 1) == state_count
                         : path_ndim == 1 && state_count == 1,
          "a path has the wrong shape");
  for (Index i = 0; i < (is_stack ? array.shape(0) : 1); ++i)
    views.push_back({array.data() + i * get_stride(0), array.shape(is_stack), get_stride(is_stack),
                     get_stride(is_stack + 1)});
}

void bind_least_squares(py::module_ m) {
  using sde::LeastSquaresProgram;
  py::class_<LeastSquaresProgram>(m, "LeastSquaresProgram")
      .def(py::init([](const std::vector<Tape>& t, int linear_count, int exponent_count) {
        require(t.size() == 4, "a program has four tapes");
        return LeastSquaresProgram{t[0], t[1], t[2], t[3], linear_count, exponent_count};
      }))
      .def("solve",
           [](const LeastSquaresProgram& program, const std::vector<double>& known,
              const std::vector<Array>& columns, const Indices& begins, const Indices& lengths,
              const FeasibleSet& feasible_set, py::handle progress) {
             require(std::ssize(known) == program.prepare.scalar_input_count &&
                         feasible_set.size() == std::ssize(program.parameters.scalar_outputs),
                     "the program does not match");
             const sde::Segments segments = as_segments(program.prepare, columns, begins, lengths);
             sde::LeastSquaresResults results;
             {
               const ScopedGilRelease released(progress);
               results = sde::solve_least_squares(program, known, segments, feasible_set);
             }
             return py::make_tuple(std::move(results.is_solved),
                                   py::dict("theta"_a = std::move(results.thetas),
                                            "value"_a = std::move(results.values),
                                            "hessian"_a = std::move(results.hessians),
                                            "inverse"_a = std::move(results.inverses),
                                            "robust"_a = std::move(results.sandwiches)));
           });
}

void bind_system(py::module_ m) {
  using Triples = std::vector<std::array<Index, 3>>;
  using Group = std::tuple<double, std::vector<Index>, Matrix, Matrix>;
  py::class_<sde::SystemProgram>(m, "SystemProgram")
      .def(py::init<Tape, Tape, Triples, Triples, std::array<Index, 3>>());
  py::classh<sde::SystemContrast, Contrast>(m, "SystemContrast")
      .def(py::init([](const Contrast& delegate, const sde::SystemProgram& program,
                       std::vector<Group> parts, double offset) {
             require(!parts.empty(), "there is no step");
             std::vector<sde::StepGroup> groups;
             for (auto& [step, indices, rows, reduced_rows] : parts)
               groups.push_back(
                   {step, std::move(indices), std::move(rows), std::move(reduced_rows)});
             return std::make_unique<sde::SystemContrast>(delegate, program, std::move(groups),
                                                          offset);
           }),
           py::keep_alive<1, 2>())
      .def("residuals", &sde::SystemContrast::compute_residuals,
           py::call_guard<ScopedGilRelease>());
}

}  // namespace

void bind_paths(py::module_ m) {
  bind_least_squares(m);
  bind_system(m);

  m.def("copy_paths",
        [](const std::vector<StridedArray>& arrays, bool is_stack, const Vector& max_growth) {
          std::vector<sde::PathView> views;
          for (const StridedArray& array : arrays)
            append_views(array, is_stack, max_growth.size(), views);
          py::array_t<Index> offsets(views.size() + 1);
          Index* offset = offsets.mutable_data();
          *offset = 0;
          for (const sde::PathView& view : views) offset[1] = offset[0] + view.rows, ++offset;
          Array columns({max_growth.size(), *offset});
          auto destination = RowMatrix::Map(columns.mutable_data(), max_growth.size(), *offset);
          Flags is_regular;
          {
            const ScopedGilRelease released;
            is_regular = sde::copy_paths(views, max_growth, destination);
          }
          return py::make_tuple(columns, offsets, is_regular);
        });

  m.def("sum_segments",
        [](const Tape& tape, const RowMatrix& scalars, const std::vector<Array>& columns,
           const Indices& begins, const Indices& lengths, const Vector& fractions) {
          require(scalars.cols() == tape.scalar_input_count && scalars.rows() == begins.size(),
                  "the scalars have the wrong shape");
          const sde::Segments segments = as_segments(tape, columns, begins, lengths);
          const ScopedGilRelease released;
          return sde::sum_segments(tape, scalars, segments, fractions);
        });
}

}  // namespace rootn
