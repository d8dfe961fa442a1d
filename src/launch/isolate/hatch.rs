//! The outside: starts the cell, and carries its connections to the proxy.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream, UnixDatagram};
use url::Url;

use crate::launch::{Job, supervise};

/// Runs `job` where it reaches nothing but `proxy`, and finds the `hidden` folders empty. `scratch` is ours to use.
pub async fn supervise_isolated(job: Job<'_>, proxy: &Url, hidden: &[PathBuf], scratch: &Path) -> anyhow::Result<u8> {
    let proxy = proxy.socket_addrs(|| None).context("cannot find the proxy")?;
    let path = scratch.join("hatch");
    let hatch = UnixDatagram::bind(&path).with_context(|| format!("--isolate cannot listen on {}", path.display()))?;

    let mut command: Vec<OsString> = vec!["/proc/self/exe".into(), "cell".into(), "--hatch".into(), path.into()];
    command.extend(hidden.iter().flat_map(|folder| ["--hide".into(), folder.into()]));
    command.push("--".into());
    command.extend_from_slice(job.command);
    let status = tokio::select! {
        status = supervise(Job { command: &command, ..job }) => status.context("--isolate cannot start politegate again")?,
        Err(failure) = carry(&hatch, proxy.into()) => return Err(failure),
    };
    // The status may be the cell's own, and not the command's.
    while let Ok(message) = receive(&hatch) {
        message?;
    }
    Ok(status)
}

async fn carry(hatch: &UnixDatagram, proxy: Arc<[SocketAddr]>) -> anyhow::Result<Infallible> {
    let listener = hatch.async_io(Interest::READABLE, || receive(hatch)).await??;
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    loop {
        match listener.accept().await {
            Ok((inside, _)) => drop(tokio::spawn(splice(inside, proxy.clone()))),
            Err(error) => {
                tracing::warn!("cannot accept a connection from the command: {error}");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
}

async fn splice(mut inside: TcpStream, proxy: Arc<[SocketAddr]>) -> io::Result<()> {
    let mut outside = TcpStream::connect(&*proxy).await?;
    inside.set_nodelay(true)?;
    outside.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut inside, &mut outside).await.map(drop)
}

/// The cell's next message, if there is one: its listener, or why it has given up.
fn receive(hatch: &UnixDatagram) -> io::Result<anyhow::Result<std::net::TcpListener>> {
    let (mut text, mut space) = ([0; 8192], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut enclosed = RecvAncillaryBuffer::new(&mut space);
    let length = recvmsg(hatch, &mut [IoSliceMut::new(&mut text)], &mut enclosed, RecvFlags::CMSG_CLOEXEC)?.bytes;
    let listener = enclosed.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
        _ => None,
    });
    Ok(listener.map(Into::into).ok_or_else(|| anyhow!("{}", String::from_utf8_lossy(&text[..length]))))
}
