//! What the CPU's data caches are like. This chooses blocks and kinds of stores, and never a result.

use core::sync::atomic::{AtomicUsize, Ordering};

/// For a CPU that does not tell.
const USUAL: [usize; 3] = [32 << 10, 512 << 10, 32 << 20];

/// The bytes in the cache of a level from 1 to 3.
#[inline]
pub fn cache_bytes(level: usize) -> usize {
    static KNOWN: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
    let mut bytes = KNOWN[level - 1].load(Ordering::Relaxed);
    if bytes == 0 {
        bytes = plausible_bytes(level);
        KNOWN[level - 1].store(bytes, Ordering::Relaxed);
    }
    bytes
}

/// A hypervisor may report anything.
#[cold]
fn plausible_bytes(level: usize) -> usize {
    let usual = USUAL[level - 1];
    ask(level).map_or(usual, |bytes| bytes.clamp(usual / 8, usual * 8))
}

/// What one job can hope to keep in the last-level cache. A larger one than usual has more cores to serve.
#[inline]
pub fn cached_bytes() -> usize {
    cache_bytes(3).min(USUAL[2])
}

/// Whether a run of stores should ask for its lines ahead. On Intel's servers, stores that miss wait for
/// theirs nearly one at a time. On AMD's, asking costs 5%.
#[inline]
pub fn prefetches_stores() -> bool {
    static KNOWN: AtomicUsize = AtomicUsize::new(0);
    if KNOWN.load(Ordering::Relaxed) == 0 {
        KNOWN.store(1 + usize::from(is_intel()), Ordering::Relaxed);
    }
    KNOWN.load(Ordering::Relaxed) == 2
}

#[cfg(target_arch = "x86_64")]
fn cpuid(leaf: u32, index: u32) -> core::arch::x86_64::CpuidResult {
    // SAFETY: every x86-64 CPU has the instruction.
    #[allow(unused_unsafe, reason = "it is safe from Rust 1.94")]
    unsafe {
        core::arch::x86_64::__cpuid_count(leaf, index)
    }
}

#[cold]
fn is_intel() -> bool {
    #[cfg(target_arch = "x86_64")]
    return cpuid(0, 0).ebx.to_le_bytes() == *b"Genu";
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Intel and AMD list their caches in one format, under different leaves.
#[cfg(target_arch = "x86_64")]
#[cold]
fn ask(level: usize) -> Option<usize> {
    let leaves = [4, 0x8000_001d].into_iter().filter(|&leaf| cpuid(leaf & 1 << 31, 0).eax >= leaf);
    let mut caches = leaves.flat_map(|leaf| {
        (0..8).map(move |index| cpuid(leaf, index)).take_while(|cache| cache.eax & 31 != 0)
    });
    let cache = caches.find(|cache| cache.eax & 1 == 1 && cache.eax >> 5 & 7 == level as u32)?;
    let [ways, partitions, line] = [cache.ebx >> 22, cache.ebx >> 12 & 0x3ff, cache.ebx & 0xfff];
    Some(
        [ways, partitions, line, cache.ecx]
            .into_iter()
            .map(|less| less as usize + 1)
            .fold(1, usize::saturating_mul),
    )
}

#[cfg(not(target_arch = "x86_64"))]
fn ask(_: usize) -> Option<usize> {
    None
}

/// How many rows that lie `pitch` bytes apart can be walked side by side, before their lines compete for a set of L1. It
/// has a part in the order of sums, so it is that of the usual cache, and not this CPU's.
#[inline]
pub fn rows_side_by_side(pitch: usize) -> usize {
    const WAYS: usize = 8;
    const WAY_BYTES: usize = 4 << 10;
    (WAYS * WAY_BYTES) >> (pitch | WAY_BYTES).trailing_zeros()
}
