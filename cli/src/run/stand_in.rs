//! Runs the program as a child, while this process seems to its caller to be the program.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem::zeroed;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::ptr::null_mut;

use libc::{
    SIGCHLD, SIGCONT, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH, pid_t, sigset_t,
};

const STOPS: [i32; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];
/// A terminal sends these, and the stops, to the whole job.
const TO_THE_JOB: [i32; 3] = [SIGINT, SIGQUIT, SIGWINCH];

/// From its making on, every signal waits to be passed on. It keeps what the program must inherit.
pub struct StandIn {
    blocked: sigset_t,
    on_child: libc::sighandler_t,
}

fn every_signal() -> sigset_t {
    // SAFETY: the set is a local.
    unsafe {
        let mut all = zeroed();
        libc::sigfillset(&mut all);
        all
    }
}

impl StandIn {
    pub fn new() -> Self {
        // SAFETY: the sets are locals. An ignored SIGCHLD would discard the program's status.
        unsafe {
            let mut blocked = zeroed();
            libc::sigprocmask(libc::SIG_BLOCK, &every_signal(), &mut blocked);
            Self { blocked, on_child: libc::signal(SIGCHLD, libc::SIG_DFL) }
        }
    }

    /// Gives the program's process id, and how it ended.
    pub fn run(self, command: &mut Command) -> io::Result<(u32, ExitStatus)> {
        let parent = std::process::id().cast_signed();
        // SAFETY: these calls are safe after a fork, and restore what was read in `new`.
        unsafe {
            command.pre_exec(move || {
                // SIGKILL cannot be passed on.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                if libc::getppid() != parent {
                    libc::raise(libc::SIGKILL);
                }
                libc::signal(SIGCHLD, self.on_child);
                libc::sigprocmask(libc::SIG_SETMASK, &self.blocked, null_mut());
                Ok(())
            });
        }
        let program = command.spawn()?.id();
        let_go_of_streams();
        Ok((program, follow(program.cast_signed())))
    }
}

/// Passes signals on until the program ends. A shell takes the job for stopped when this process
/// stops, so that follows the program's stop, unless only the program was asked, as by a debugger.
fn follow(program: pid_t) -> ExitStatus {
    let (mut is_asked_to_stop, mut is_stopped) = (false, false);
    loop {
        let (signal, sender) = next_signal();
        pass_on(signal, sender, program);
        is_asked_to_stop = STOPS.contains(&signal) || is_asked_to_stop && signal != SIGCONT;
        while let Some(status) = wait(program, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED) {
            is_stopped = status.stopped_signal().is_some();
            if !is_stopped && !status.continued() {
                return status;
            }
        }
        if is_asked_to_stop && is_stopped {
            is_asked_to_stop = false;
            // SAFETY: the call takes no pointers.
            unsafe { libc::raise(libc::SIGSTOP) };
        }
    }
}

fn pass_on(signal: i32, sender: Option<pid_t>, program: pid_t) {
    if signal == SIGCHLD || sender == Some(program) {
        return;
    }
    let is_terminals =
        sender.is_none() && (TO_THE_JOB.contains(&signal) || STOPS.contains(&signal));
    // SAFETY: the id is that of a child that has not been waited for, or of the group that it leads.
    unsafe {
        // A program such as `timeout` makes itself a group's leader. In this process's place it
        // would have been one already, and so have stayed in the job.
        let has_left = libc::getpgid(program) == program && libc::getpgrp() == libc::getpid();
        if has_left && (is_terminals || signal == SIGCONT) {
            libc::kill(-program, signal);
        } else if !is_terminals {
            libc::kill(program, signal);
        }
    }
}

/// With the process that sent it, unless the kernel did.
fn next_signal() -> (i32, Option<pid_t>) {
    loop {
        // SAFETY: the result goes to a local, and has a sender if its code is not positive.
        unsafe {
            let mut details: libc::siginfo_t = zeroed();
            if libc::sigwaitinfo(&every_signal(), &mut details) > 0 {
                return (details.si_signo, (details.si_code <= 0).then(|| details.si_pid()));
            }
        }
    }
}

fn wait(child: pid_t, options: i32) -> Option<ExitStatus> {
    let mut status = 0;
    // SAFETY: the result goes to a local.
    (unsafe { libc::waitpid(child, &mut status, options) } > 0)
        .then(|| ExitStatus::from_raw(status))
}

/// A pipe's other end must see when the program closes its input or its output.
fn let_go_of_streams() {
    if let Ok(nothing) = File::options().read(true).write(true).open("/dev/null") {
        for stream in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
            // SAFETY: both descriptors stay open.
            unsafe { libc::dup2(nothing.as_raw_fd(), stream) };
        }
    }
}

pub struct Detached(pid_t);

/// Gives `None` in the new process, which is in a session of its own.
pub fn fork_detached() -> io::Result<Option<Detached>> {
    // SAFETY: `weir run` has only one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            // SAFETY: the call takes no arguments.
            unsafe { libc::setsid() };
            let_go_of_streams();
            Ok(None)
        }
        child => Ok(Some(Detached(child))),
    }
}

impl Detached {
    pub fn wait(self) -> ExitStatus {
        wait(self.0, 0).unwrap_or_default()
    }
}

/// Ends by the program's signal, if it had one, but leaves its core dump alone.
pub fn end_as(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // SAFETY: the set is a local, and nothing is left to do in this process.
        unsafe {
            let mut others = every_signal();
            libc::sigdelset(&mut others, signal);
            libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong);
            libc::signal(signal, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_SETMASK, &others, null_mut());
            libc::raise(signal);
        }
    }
    // The first process of a container cannot be ended so.
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
