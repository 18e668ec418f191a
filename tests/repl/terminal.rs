//! A REPL on a pseudo-terminal, and the screen that a person would see.

use crate::support;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Child;
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

pub const ENTER: &str = "\r";
pub const UP: &str = "\x1b[A";
pub const LEFT: &str = "\x1b[D";
pub const BACKSPACE: &str = "\x7f";
pub const CTRL_A: &str = "\x01";
pub const CTRL_C: &str = "\x03";
pub const CTRL_D: &str = "\x04";
pub const CTRL_R: &str = "\x12";

const ROWS: u16 = 80;
const COLUMNS: u16 = 100;
/// Only a failing test waits so long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Terminal {
    pub child: Child,
    keyboard: File,
    output: Receiver<Vec<u8>>,
    emulator: vt100::Parser,
}

/// The controlling side, and the side that a program runs on.
fn open_pair() -> (File, File) {
    let (mut outer, mut inner) = (0, 0);
    let mut size = libc::winsize { ws_row: ROWS, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the pointers are to live values or null, and on success both descriptors are new and ours.
    unsafe {
        assert_eq!(libc::openpty(&mut outer, &mut inner, null_mut(), null_mut(), &raw mut size), 0);
        for descriptor in [outer, inner] {
            libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
        }
        (File::from_raw_fd(outer), File::from_raw_fd(inner))
    }
}

impl Terminal {
    /// Starts a REPL whose working and home folder is `home`.
    pub fn start(home: &Path) -> Terminal {
        // So that no other terminal's program inherits these descriptors before they are marked.
        static STARTING: Mutex<()> = Mutex::new(());
        let starting = STARTING.lock().unwrap();
        let (keyboard, inner) = open_pair();
        let mut command = support::gk();
        command.args(["--device", "cpu"]).current_dir(home).env_clear().env("HOME", home);
        command.env("TERM", "xterm-256color").env("COLORTERM", "truecolor");
        command.stdin(inner.try_clone().unwrap()).stdout(inner.try_clone().unwrap()).stderr(inner);
        // SAFETY: both calls are async-signal-safe. They make this the terminal whose Ctrl-C reaches the child.
        unsafe {
            command.pre_exec(|| match libc::setsid() < 0 || libc::ioctl(0, libc::TIOCSCTTY as _, 0) < 0 {
                true => Err(std::io::Error::last_os_error()),
                false => Ok(()),
            });
        }
        let (child, mut screen, (sender, output)) =
            (command.spawn().unwrap(), keyboard.try_clone().unwrap(), channel());
        drop(starting);
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while screen.read(&mut buffer).is_ok_and(|len| len > 0 && sender.send(buffer[..len].to_vec()).is_ok()) {}
        });
        let mut terminal = Terminal {
            child,
            keyboard,
            output,
            emulator: vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0),
        };
        terminal.expect_end("for help.\ngk>");
        terminal
    }

    pub fn press(&mut self, keys: &[&str]) -> &mut Terminal {
        self.keyboard.write_all(keys.concat().as_bytes()).unwrap();
        self
    }

    pub fn paste(&mut self, text: &str) -> &mut Terminal {
        self.press(&["\x1b[200~", &text.replace('\n', ENTER), "\x1b[201~"])
    }

    pub fn screen(&self) -> &vt100::Screen {
        self.emulator.screen()
    }

    pub fn text(&self) -> String {
        let lines: Vec<String> = self.screen().rows(0, COLUMNS).map(|line| line.trim_end().into()).collect();
        lines.join("\n").trim_end().into()
    }

    #[track_caller]
    pub fn expect(&mut self, what: &str, holds: impl Fn(&Terminal) -> bool) -> &mut Terminal {
        while !holds(self) {
            match self.output.recv_timeout(PATIENCE) {
                Ok(bytes) => self.emulator.process(&bytes),
                Err(why) => panic!("{why}, and the screen lacks {what:?}:\n{}", self.text()),
            }
        }
        self
    }

    #[track_caller]
    pub fn expect_end(&mut self, end: &str) -> &mut Terminal {
        self.expect(end, |terminal| terminal.text().ends_with(end))
    }

    /// Types a line, and waits for these lines and the next prompt.
    #[track_caller]
    pub fn ask(&mut self, line: &str, answer: &[&str]) -> &mut Terminal {
        self.press(&[line, ENTER]).expect_end(&[&[line], answer, &["gk>"]].concat().join("\n"))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
