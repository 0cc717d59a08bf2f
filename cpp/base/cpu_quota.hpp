// The CPU quota that Linux control groups set, as containers, systemd and batch schedulers do.
#pragma once

#include <string>

namespace rootn {

/// The smallest quota, in CPUs, of this process's groups and their ancestors, in cgroup v1 or v2.
/// It is infinite if there is none. `root` is a prefix for every path: "" except in tests.
double read_cpu_quota(const std::string& root);

}  // namespace rootn
