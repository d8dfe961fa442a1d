//! Files that are whole or absent, and work that blocks.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::path::Path;

/// Creates a folder, and those above it, for the owner only.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Unix permissions.
pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

/// Starts the name of a file that is not whole yet.
pub const STAGED: &str = ".staged-";

/// Puts `bytes` at `path` in one step, so that no reader and no crash meets half a file.
pub fn write_whole(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    Ok(stage(path, bytes, mode)?.into_temp_path().persist(path)?)
}

/// As [`write_whole`], and once this returns the file also outlives a power cut.
pub fn write_durably(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let file = stage(path, bytes, mode)?;
    file.as_file().sync_all()?;
    file.into_temp_path().persist(path)?;
    #[cfg(unix)]
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())?;
    Ok(())
}

fn stage(path: &Path, bytes: &[u8], mode: u32) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::with_prefix_in(STAGED, folder)?;
    file.write_all(bytes)?;
    #[cfg(unix)]
    file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))?;
    Ok(file)
}

/// False once an open file has been deleted.
pub fn has_name(file: &File) -> io::Result<bool> {
    // Whoever asks Linux for a file's times too makes the next write update its inode.
    #[cfg(target_os = "linux")]
    if let Ok(stat) = rustix::fs::statx(file, "", rustix::fs::AtFlags::EMPTY_PATH, rustix::fs::StatxFlags::NLINK) {
        return Ok(stat.stx_nlink > 0);
    }
    #[cfg(unix)]
    return Ok(std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) > 0);
    #[cfg(not(unix))]
    Ok(true)
}

/// Each client and each origin takes a file descriptor, and the usual soft limit is 1024.
pub fn raise_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
    }
}

/// How many files this process may have open, if there is a limit.
pub fn file_limit() -> Option<u64> {
    #[cfg(unix)]
    return rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    None
}

/// Whether the process, or the whole system, has no file descriptor left.
pub fn is_out_of_files(error: &io::Error) -> bool {
    #[cfg(unix)]
    return matches!(
        rustix::io::Errno::from_io_error(error),
        Some(rustix::io::Errno::MFILE | rustix::io::Errno::NFILE)
    );
    #[cfg(not(unix))]
    false
}

/// Runs work on a text of `size` bytes: in place, if that is quicker than a change of thread.
pub async fn unblock_if_large<T: Send + 'static>(size: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if size <= 4 << 10 { work() } else { unblock(work).await }
}

/// Runs work that may block, or that computes for long, off the async threads.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
