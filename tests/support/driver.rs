//! Runs gk against a stand-in for CUDA's driver, which `driver/library.rs` describes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The folder of the stand-in, which is built the first time. `nvrtc` under it holds the same library as NVRTC.
pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        include_str!("driver/library.rs").hash(&mut hasher);
        let parent = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let folder = parent.join(format!("driver-{:x}", hasher.finish()));
        if !folder.exists() {
            let new = tempfile::tempdir_in(parent).unwrap();
            let library = new.path().join("libcuda.so.1");
            let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
            rustc.args(["--edition=2024", "--crate-type=cdylib", "-Clink-arg=-Wl,-soname,libcuda.so.1", "-o"]);
            super::output(rustc.arg(&library).arg(super::in_repository("tests/support/driver/library.rs")));
            std::fs::create_dir(new.path().join("nvrtc")).unwrap();
            for name in ["libcuda.so", "nvrtc/libnvrtc.so"] {
                std::fs::hard_link(&library, new.path().join(name)).unwrap();
            }
            // The loader gives up on a name once it meets a file that is no library.
            std::fs::create_dir(new.path().join("none")).unwrap();
            for name in ["none/libcuda.so", "none/libcuda.so.1"] {
                std::fs::write(new.path().join(name), "").unwrap();
            }
            // If another test program has got there first, its folder serves.
            let _ = std::fs::rename(&new, &folder);
        }
        folder
    });
    &FOLDER
}

/// Besides the library's settings, `nvrtc=installed` leaves gk to find a real NVRTC, `nvrtc=none` hides them all, and
/// `driver=none` hides the driver.
pub fn stand_in(command: &mut Command, settings: &str) {
    let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = std::iter::once(folder().join(if settings.contains("driver=none") { "none" } else { "" }))
        .chain(std::env::split_paths(&inherited));
    command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap());
    command.env("GK_STAND_IN", settings).env("GK_CACHE", "off");
    match settings.split(' ').find_map(|setting| setting.strip_prefix("nvrtc=")) {
        Some("installed") => command.env_remove("GK_NVRTC"),
        Some("none") => command.env("GK_NVRTC", folder()),
        _ => command.env("GK_NVRTC", folder().join("nvrtc")),
    };
}
