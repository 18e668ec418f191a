//! The `gk` command.

fn main() -> std::process::ExitCode {
    gk::__command(std::env::args_os().collect(), None).into()
}
