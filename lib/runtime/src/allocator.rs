//! Keeps the C library's allocator from holding memory that the program does not need.

/// Call this before the first thread starts.
///
/// glibc gives each thread an arena of its own, up to eight for each core, and each arena keeps what it once needed.
/// A program that mostly waits gains no speed from that. And once a large block was freed, glibc takes others of its
/// size from the heap, where they leave holes, unless the thresholds for that are set.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the settings have no safe interface but environment variables at the start")]
pub fn tune_allocator(arenas: u8) {
    use nix::libc::{M_ARENA_MAX, M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};

    for (setting, value) in [(M_ARENA_MAX, arenas.into()), (M_MMAP_THRESHOLD, 1 << 20), (M_TRIM_THRESHOLD, 2 << 20)] {
        // SAFETY: it takes two numbers, and only changes a setting of the allocator under that allocator's lock.
        unsafe { mallopt(setting, value) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn tune_allocator(_: u8) {}

/// Returns freed memory to the system. glibc does that by itself only for what lies at the end of its heap.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the call has no safe interface")]
pub fn release_freed_memory() {
    // SAFETY: it takes a number, and touches only free memory, under the allocator's locks.
    unsafe { nix::libc::malloc_trim(0) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn release_freed_memory() {}
