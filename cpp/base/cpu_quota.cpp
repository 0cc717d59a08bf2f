#include "base/cpu_quota.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>

namespace rootn {
namespace {

bool lists_cpu_controller(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

/// The quota of one group. No quota is written as "max" in v2, and as -1 in v1.
double read_group_quota(const std::string& directory) {
  double quota = 0, period = 0;
  const bool is_read = std::ifstream(directory + "/cpu.max") >> quota >> period ||
                       (std::ifstream(directory + "/cpu.cfs_quota_us") >> quota &&
                        std::ifstream(directory + "/cpu.cfs_period_us") >> period);
  return is_read && quota > 0 && period > 0 ? quota / period : HUGE_VAL;
}

}  // namespace

double read_cpu_quota(const std::string& root) {
  std::string v1_group, v2_group;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (controllers.empty()) v2_group = path;
    if (lists_cpu_controller(controllers)) v1_group = path;
  }

  double quota = HUGE_VAL;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // ID, parent ID, device, mounted group, mount point, ..., "-", type, source, options
    std::istringstream fields(line);
    std::string field, mounted_group, mount_point, type, options;
    fields >> field >> field >> field >> mounted_group >> mount_point;
    while (fields >> field && field != "-") continue;
    fields >> type >> field >> options;
    if (type != "cgroup2" && !(type == "cgroup" && lists_cpu_controller(options))) continue;

    // A container may mount its own group, instead of the root of the hierarchy.
    std::string path = type == "cgroup2" ? v2_group : v1_group;
    if (mounted_group != "/")
      path = path.starts_with(mounted_group) ? path.substr(mounted_group.size()) : "";
    for (;; path.erase(path.rfind('/'))) {
      quota = std::min(quota, read_group_quota(root + mount_point + path));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return quota;
}

}  // namespace rootn
