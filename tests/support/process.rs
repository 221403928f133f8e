//! Processes, folders and ports that cannot outlive the test binary.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;
use tokio::net::TcpSocket;

/// Destructors do not run for statics, nor after Ctrl-C. So every child joins one process group,
/// and a shell outside it clears up when its standard input, which only this process holds, closes.
struct Reaper {
    group_leader: Child,
    _shell: Child,
    scratch: PathBuf,
}

static REAPER: LazyLock<Reaper> = LazyLock::new(|| {
    let scratch = TempDir::with_prefix("rabl-test-").unwrap().keep();
    let detached = |command: &mut Command| {
        let command = command.stdout(Stdio::null()).stderr(Stdio::null());
        command.process_group(0).spawn().unwrap()
    };
    let group_leader = detached(Command::new("sleep").arg("1000000").stdin(Stdio::null()));
    let script = r#"read -r _; kill -KILL "-$0"; sleep 1; rm -rf "$1""#;
    let shell = detached(
        Command::new("sh")
            .args(["-c", script, &group_leader.id().to_string()])
            .arg(&scratch)
            .stdin(Stdio::piped()),
    );
    Reaper { group_leader, _shell: shell, scratch }
});

pub fn scratch_dir() -> TempDir {
    TempDir::with_prefix_in("t", &REAPER.scratch).unwrap()
}

/// A loopback port that stays ours even while its server is down.
///
/// A socket that is bound but not listening keeps the kernel from giving the port to anyone else,
/// and still lets a server that sets `SO_REUSEADDR` listen on it.
pub fn free_port() -> u16 {
    static RESERVED: Mutex<Vec<TcpSocket>> = Mutex::new(Vec::new());
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    RESERVED.lock().push(socket);
    port
}

/// A child that is killed when dropped.
pub struct Process(pub Child);

/// Starts a command in the background.
#[track_caller]
pub fn spawn(command: &mut Command) -> Process {
    Process(spawn_in_group(command))
}

#[track_caller]
fn spawn_in_group(command: &mut Command) -> Child {
    let group = REAPER.group_leader.id().cast_signed();
    match command.process_group(group).spawn() {
        Ok(child) => child,
        Err(error) => panic!("cannot run {command:?}: {error}"),
    }
}

impl Process {
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.0);
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            // Its other threads run on until the one that got the signal is scheduled.
            let halted = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(pid), halted).unwrap();
        }
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        super::eventually_ok("the process exits", || {
            self.0.try_wait().unwrap().ok_or("still running")
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    pub command: String,
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end, with no input.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    command.stdin(Stdio::null());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = spawn_in_group(command).wait_with_output().unwrap();
    Output {
        command: format!("{command:?}"),
        code: output.status.code().unwrap_or(-1),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

impl Output {
    /// Asserts success, and returns the standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(
            self.code == code,
            "{} exited with {}, not {code}:\n{}",
            self.command,
            self.code,
            self.text()
        );
        self
    }

    /// Standard output and standard error together.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("no JSON ({error}) in {self:?}"),
        }
    }
}
