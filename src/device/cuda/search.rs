//! Where the driver and NVRTC may be installed.

use parking_lot::Mutex;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The names and folders of one operating system.
pub struct Platform {
    pub drivers: &'static [&'static str],
    /// NVRTC's file names, the newest first.
    nvrtcs: &'static [&'static str],
    /// How the name of NVRTC's library of built-in functions starts.
    pub builtins: &'static str,
    /// The folders of libraries under a toolkit or a conda environment.
    in_toolkit: &'static [&'static str],
    /// The folders of NVRTC's two packages, under Python's folder of packages.
    in_packages: [&'static str; 2],
}

const LINUX: Platform = Platform {
    drivers: &["libcuda.so.1", "libcuda.so", "/usr/lib/wsl/lib/libcuda.so.1"],
    nvrtcs: &["libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"],
    builtins: "libnvrtc-builtins.so.",
    in_toolkit: &["lib64", "lib"],
    in_packages: ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"],
};

const WINDOWS: Platform = Platform {
    drivers: &["nvcuda.dll"],
    nvrtcs: &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"],
    builtins: "nvrtc-builtins64_",
    in_toolkit: &["bin/x64", "bin", "Library/bin"],
    in_packages: ["nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/bin"],
};

pub const PLATFORM: Platform = if cfg!(windows) { WINDOWS } else { LINUX };

/// Folders of Python packages that the application has named.
static PACKAGE_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub fn add_package_folders(folders: impl Iterator<Item = PathBuf>) {
    PACKAGE_FOLDERS.lock().extend(folders);
}

/// Whether this is WSL 2 with a GPU, which Windows' own driver serves.
pub fn is_wsl(root: &Path) -> bool {
    root.join("dev/dxg").exists()
}

/// The entries of a folder whose names start with `prefix`, in falling order.
pub fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    let mut found: Vec<PathBuf> =
        all.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix)).map(|entry| entry.path()).collect();
    found.sort_by(|a, b| b.cmp(a));
    found
}

/// Where a Python under `prefix` keeps its packages: the layout of Unix, and those of Windows for an installation and
/// for one user.
fn package_folders(prefix: PathBuf) -> impl Iterator<Item = PathBuf> {
    let pythons = [entries(&prefix.join("lib"), "python3"), vec![prefix.join("Lib")], entries(&prefix, "Python3")];
    pythons.into_iter().flatten().flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)))
}

impl Platform {
    /// The files that may be NVRTC, best first: bare names for the system's loader, and then those that a toolkit,
    /// conda or pip has installed. `GK_NVRTC` names the only folders to look in. It reads folders only as it goes.
    pub fn nvrtc_files(&self, environment: impl Fn(&str) -> Option<OsString>) -> Box<dyn Iterator<Item = PathBuf>> {
        let variable = |name: &str| environment(name).filter(|value| !value.is_empty());
        let paths = |names: &[&str]| -> Vec<PathBuf> {
            let values = names.iter().filter_map(|name| variable(name));
            values.flat_map(|value| std::env::split_paths(&value).collect::<Vec<_>>()).collect()
        };
        let Platform { nvrtcs, in_toolkit, in_packages, .. } = *self;
        let files_in =
            move |folder: PathBuf| nvrtcs.iter().map(move |name| folder.join(name)).filter(|file| file.exists());
        if variable("GK_NVRTC").is_some() {
            return Box::new(paths(&["GK_NVRTC"]).into_iter().flat_map(files_in));
        }
        let toolkits = [paths(&["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]), vec!["/usr/local/cuda".into()]].concat();
        let toolkits = toolkits.into_iter().flat_map(move |root| in_toolkit.iter().map(move |inner| root.join(inner)));
        let mut prefixes = paths(&["VIRTUAL_ENV", "CONDA_PREFIX"]);
        prefixes.extend(paths(&["HOME"]).iter().map(|home| home.join(".local")));
        prefixes.extend(paths(&["APPDATA"]).iter().map(|data| data.join("Python")));
        // Python's programs lie in `bin` or `Scripts` under its prefix, or on Windows in the prefix itself.
        for programs in paths(&["PATH"]) {
            prefixes.extend(programs.parent().map(Path::to_owned));
            prefixes.extend(programs.join("python.exe").exists().then_some(programs));
        }
        let packages = PACKAGE_FOLDERS.lock().clone().into_iter().chain(prefixes.into_iter().flat_map(package_folders));
        let packages = packages.flat_map(move |folder| in_packages.map(|inner| folder.join(inner)));
        Box::new(nvrtcs.iter().map(PathBuf::from).chain(toolkits.chain(packages).flat_map(files_in)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvrtc_is_found_where_windows_keeps_it() {
        let root = tempfile::tempdir().unwrap();
        let installed = [
            "toolkit/bin/x64/nvrtc64_130_0.dll",
            "conda/Library/bin/nvrtc64_120_0.dll",
            "data/Python/Python312/site-packages/nvidia/cuda_nvrtc/bin/nvrtc64_120_0.dll",
            "venv/Lib/site-packages/nvidia/cu13/bin/x86_64/nvrtc64_130_0.dll",
        ]
        .map(|file| root.path().join(file));
        for file in &installed {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        let variables =
            [("CUDA_PATH", "toolkit"), ("CONDA_PREFIX", "conda"), ("APPDATA", "data"), ("PATH", "venv/Scripts")];
        let variable = |name: &str| Some(root.path().join(variables.iter().find(|pair| pair.0 == name)?.1).into());
        let found: Vec<PathBuf> = WINDOWS.nvrtc_files(variable).collect();
        assert_eq!(found[..2], ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"].map(PathBuf::from));
        assert_eq!(found[2..], installed);
    }
}
