// Detects the CPU levels that can run here. The import and the build's `host` level both use it.
#pragma once

#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace rootn {

/// The highest level first. "avx2" is x86-64-v3 and "avx512" is x86-64-v4, as the psABI defines
/// them: the compiler may use any feature of the level.
inline std::vector<const char*> get_supported_cpu_levels() {
#ifdef __x86_64__
  struct Registers {
    unsigned eax, ebx, ecx, edx;
  };
  const auto query = [](unsigned leaf) {
    Registers r{};  // stays 0 if the processor does not have this leaf
    __get_cpuid_count(leaf, 0, &r.eax, &r.ebx, &r.ecx, &r.edx);
    return r;
  };
  const auto has_all = [](unsigned bits, unsigned required) {
    return (bits & required) == required;
  };
  const unsigned basic = query(1).ecx, structured = query(7).ebx, extended = query(0x80000001).ecx;

  // XCR0 lists the registers that the operating system saves on a context switch.
  constexpr unsigned kAvxState = 0x06, kAvx512State = 0xe0;
  unsigned xcr0 = 0;
  if (basic & bit_OSXSAVE) asm volatile("xgetbv" : "=a"(xcr0) : "c"(0) : "edx");

  const bool has_v2 = has_all(basic, bit_CMPXCHG16B | bit_POPCNT | bit_SSE3 | bit_SSSE3 |
                                         bit_SSE4_1 | bit_SSE4_2) &&
                      has_all(extended, bit_LAHF_LM);
  const bool has_v3 = has_v2 && has_all(xcr0, kAvxState) &&
                      has_all(basic, bit_AVX | bit_F16C | bit_FMA | bit_MOVBE | bit_XSAVE) &&
                      has_all(structured, bit_AVX2 | bit_BMI | bit_BMI2) &&
                      has_all(extended, bit_LZCNT);
  const bool has_v4 =
      has_v3 && has_all(xcr0, kAvx512State) &&
      has_all(structured, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL);
  if (has_v4) return {"avx512", "avx2", "baseline"};
  if (has_v3) return {"avx2", "baseline"};
#endif
  return {"baseline"};
}

}  // namespace rootn
