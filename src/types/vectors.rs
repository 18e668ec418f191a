//! Runs plain loops over fixed arrays with the widest vector instructions that the processor has.
//!
//! The Rust compiler vectorises them once for each set of instructions, so every processor runs the same source.

/// Instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Vectors(Instructions);

#[derive(Clone, Copy, Debug)]
enum Instructions {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// Those of every processor of the architecture, such as SSE2 or NEON.
    Baseline,
}

impl Vectors {
    /// The widest come first.
    pub fn available() -> impl Iterator<Item = Vectors> {
        #[cfg(target_arch = "x86_64")]
        let wide = {
            use std::arch::is_x86_feature_detected as has;
            let has_avx2 = has!("avx2") && has!("fma");
            let has_avx512 = has_avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            [has_avx512.then_some(Instructions::Avx512), has_avx2.then_some(Instructions::Avx2)]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let wide = [None];
        wide.into_iter().flatten().chain([Instructions::Baseline]).map(Vectors)
    }

    pub fn widest() -> Vectors {
        Vectors::available().next().unwrap_or(Vectors(Instructions::Baseline))
    }

    /// The size of one vector.
    pub fn bytes(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => 64,
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => 32,
            Instructions::Baseline => 16,
        }
    }

    /// Only what is inlined gets the instructions, so `work` and what it calls should be `#[inline(always)]`.
    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        match self.0 {
            // SAFETY: only `available` makes this value, once it has found these features.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => unsafe { with_avx512(work) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => unsafe { with_avx2(work) },
            Instructions::Baseline => work(),
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")]
fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
    work()
}
