//! Keeps the C library's allocator from holding memory that the program does not need.

/// glibc gives each thread an arena of its own, up to eight for each core, and each arena keeps what it once needed.
/// A program that mostly waits gains no speed from that. Call this before the first thread starts.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the setting has no safe interface but an environment variable at the start")]
pub fn limit_arenas(count: u8) {
    // SAFETY: it takes two numbers, and only changes a setting of the allocator under that allocator's lock.
    unsafe { nix::libc::mallopt(nix::libc::M_ARENA_MAX, count.into()) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn limit_arenas(_: u8) {}

/// Returns freed memory to the system. glibc does that by itself only for what lies at the end of its heap.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the call has no safe interface")]
pub fn release_freed_memory() {
    // SAFETY: it takes a number, and touches only free memory, under the allocator's locks.
    unsafe { nix::libc::malloc_trim(0) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn release_freed_memory() {}
