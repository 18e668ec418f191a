//! How much memory this machine has for regions. Where the system does not say, there is no limit.

pub fn memory() -> usize {
    #[cfg(unix)]
    // SAFETY: these only read the system's settings.
    let [pages, page_size] = unsafe { [libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)] };
    #[cfg(not(unix))]
    let [pages, page_size] = [-1isize; 2];
    (pages as usize).saturating_mul(page_size as usize)
}

/// The length of the mapping that holds `address`, if it is of a file in /dev/shm.
pub fn shared_mapping(address: usize) -> Option<usize> {
    let mappings = std::fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&mappings).lines().filter(|line| line.contains(" /dev/shm/")).find_map(|line| {
        let mut bounds = line.split(['-', ' ']).map(|bound| usize::from_str_radix(bound, 16).ok());
        Some(bounds.next()??..bounds.next()??).filter(|range| range.contains(&address)).map(|range| range.len())
    })
}

/// The bytes of /dev/shm that regions may still take.
pub fn free_shared_memory() -> usize {
    #[cfg(target_os = "linux")]
    {
        /// MPI's own queues are there too, and get their pages only when they are first used.
        const RESERVE: usize = 4 << 20;
        // SAFETY: the struct holds only integers.
        let mut status: libc::statvfs = unsafe { std::mem::zeroed() };
        // SAFETY: the path ends in a zero byte, and `status` is writable.
        if unsafe { libc::statvfs(c"/dev/shm".as_ptr(), &mut status) } == 0 && status.f_blocks > 0 {
            return (status.f_bavail as usize).saturating_mul(status.f_frsize as usize).saturating_sub(RESERVE);
        }
    }
    usize::MAX
}
