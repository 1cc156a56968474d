#include "processor.h"

#include "quantc/abi.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6, TILE_STATE = 0x60000, DEFAULT_MXCSR = 0x1f80 };
/* Linux's ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA. */
enum { REQUEST_STATE = 0x1023, TILE_DATA = 18 };

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

uint32_t qc_detect_features(void) {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) ||
      !has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_POPCNT))
    return 0;
  if (!__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) || !has_all(ecx, bit_LZCNT))
    return 0;
  unsigned saved_state = 0;
  __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(edx) : "c"(0));
  if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || !has_all(saved_state, YMM_STATE) ||
      !has_all(ebx, bit_AVX2 | bit_BMI | bit_BMI2))
    return 0;

  uint32_t features = QC_FEATURE_AVX2;
  if (has_all(saved_state, ZMM_STATE) &&
      has_all(ebx, bit_AVX512F | bit_AVX512CD | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
    features |= QC_FEATURE_AVX512 | (has_all(ecx, bit_AVX512VNNI) ? QC_FEATURE_AVX512_VNNI : 0);
  if (has_all(saved_state, TILE_STATE) && has_all(edx, bit_AMXTILE | bit_AMXINT8))
    features |= QC_FEATURE_AMX;
  if (eax >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && has_all(eax, bit_AVXVNNI))
    features |= QC_FEATURE_AVX_VNNI;
  return features;
}

bool qc_request_features(uint32_t features) {
  return !(features & QC_FEATURE_AMX) || syscall(SYS_arch_prctl, REQUEST_STATE, TILE_DATA) == 0;
}

uint64_t qc_enter_float_mode(void) {
  uint64_t mode = _mm_getcsr();
  _mm_setcsr(DEFAULT_MXCSR);
  return mode;
}

void qc_restore_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
void qc_relax(void) { _mm_pause(); }

#else

#include <sys/auxv.h>

uint32_t qc_detect_features(void) {
  return QC_FEATURE_NEON | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? QC_FEATURE_DOTPROD : 0) |
         (getauxval(AT_HWCAP2) & HWCAP2_I8MM ? QC_FEATURE_I8MM : 0);
}

bool qc_request_features(uint32_t features) {
  (void)features;
  return true;
}

uint64_t qc_enter_float_mode(void) {
  uint64_t mode = __builtin_arm_rsr64("fpcr");
  __builtin_arm_wsr64("fpcr", 0);
  return mode;
}

void qc_restore_float_mode(uint64_t mode) { __builtin_arm_wsr64("fpcr", mode); }
/* Most cores take `yield` for no instruction at all, but a barrier makes them wait. */
void qc_relax(void) { __builtin_arm_isb(15); }

#endif
