//! The `ioregime` binary.

/// Replaces musl's allocator, which maps and unmaps pages in every sample.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

fn main() -> std::process::ExitCode {
    ioregime::cli::main()
}
