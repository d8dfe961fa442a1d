//! The inside: a network with nothing but loopback, and a view of the files without our keys and log.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, ensure};
use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::net::{self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketType};
use rustix::process::{getegid, geteuid};

use super::{Cell, INSIDE};

const REFUSED: &str = "the kernel refuses a user namespace. Look at the sysctls user.max_user_namespaces, \
    kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns, and in a container at its \
    seccomp profile";

impl Cell {
    /// Becomes the command. It returns only if that failed, which the parent has then been told.
    pub fn enter(self) -> anyhow::Result<()> {
        let hatch = UnixDatagram::unbound()?;
        hatch.connect(&self.hatch)?;
        fs::remove_file(&self.hatch)?;
        let Err(failure) = self.become_command(&hatch);
        hatch.send(format!("{failure:#}").as_bytes())?;
        Ok(())
    }

    fn become_command(&self, hatch: &UnixDatagram) -> anyhow::Result<Infallible> {
        self.build(hatch).context("--isolate failed, so the command was not run")?;
        let (program, arguments) = self.command.split_first().context("no command was given")?;
        Err(Command::new(program).args(arguments).exec()).with_context(|| format!("cannot run {}", program.display()))
    }

    fn build(&self, hatch: &UnixDatagram) -> anyhow::Result<()> {
        new_user(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET).context(REFUSED)?;
        raise_loopback().context("cannot set up a network")?;
        hand_over(&TcpListener::bind(INSIDE)?, hatch)?;
        self.hide_folders()?;
        // A second namespace has no power over what the first has set up, even where the command runs as root.
        new_user(CloneFlags::CLONE_NEWNS).context(REFUSED)
    }

    fn hide_folders(&self) -> anyhow::Result<()> {
        let in_use = [env::current_dir()?, env::temp_dir().canonicalize()?];
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        // One that lies within another may be gone by the time of its turn.
        for folder in self.hide.iter().filter(|folder| folder.exists()) {
            let (folder, name) = (folder.canonicalize()?, folder.display());
            ensure!(
                !in_use.iter().any(|used| used.starts_with(&folder)),
                "{name} has to be hidden from the command, but its working or temporary folder is in there"
            );
            mount("tmpfs", &folder, "tmpfs", MountFlags::RDONLY, None)
                .with_context(|| format!("cannot hide {name}"))?;
        }
        Ok(())
    }
}

/// Enters a user namespace in which we are who we were, and with it the `others`.
fn new_user(others: CloneFlags) -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(CloneFlags::CLONE_NEWUSER | others)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// `ip link set lo up`, as rtnetlink(7) spells it.
fn raise_loopback() -> io::Result<()> {
    const RTM_SETLINK: u16 = 19;
    const REQUEST_WITH_ACK: u16 = 1 | 4;
    const LOOPBACK: u32 = 1;
    const IFF_UP: u32 = 1;
    // An nlmsghdr (length, type, flags, sequence, sender), then an ifinfomsg (family and type, index, flags, mask).
    let mut request = Vec::from(32u32.to_ne_bytes());
    request.extend([RTM_SETLINK, REQUEST_WITH_ACK].map(u16::to_ne_bytes).as_flattened());
    request.extend([0, 0, 0, LOOPBACK, IFF_UP, IFF_UP].map(u32::to_ne_bytes).as_flattened());

    let (kernel, mut answer) = (net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?, [0; 20]);
    net::send(&kernel, &request, SendFlags::empty())?;
    net::recv(&kernel, &mut answer, RecvFlags::empty())?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(-errno)),
    }
}

fn hand_over(listener: &TcpListener, hatch: &UnixDatagram) -> io::Result<()> {
    // A tool may open connections by the thousand.
    net::listen(listener, 4096)?;
    let (sockets, mut space) = ([listener.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut enclosed = SendAncillaryBuffer::new(&mut space);
    enclosed.push(SendAncillaryMessage::ScmRights(&sockets));
    net::sendmsg(hatch, &[IoSlice::new(b"listener")], &mut enclosed, SendFlags::empty())?;
    Ok(())
}
