//! The signals that ask crab to stop.

use std::io;

use futures::FutureExt;
use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub const HANG_UP: u8 = SignalKind::hangup().as_raw_value() as u8;

pub struct Signals(Vec<(u8, Signal)>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let kinds = [
            SignalKind::hangup(),
            SignalKind::interrupt(),
            SignalKind::quit(),
            SignalKind::terminate(),
        ];
        let listen = |kind: SignalKind| Ok((kind.as_raw_value() as u8, signal(kind)?));
        kinds.into_iter().map(listen).collect::<io::Result<_>>().map(Self)
    }

    /// Drops any Ctrl+C that was meant for a program that had the terminal.
    pub fn forget_keyboard(&mut self) -> io::Result<()> {
        for (number, listener) in self.0.iter_mut().filter(|(number, _)| is_from_keyboard(*number))
        {
            *listener = signal(SignalKind::from_raw((*number).into()))?;
        }
        Ok(())
    }

    pub async fn next_from_outside(&mut self) -> u8 {
        self.0.retain(|&(number, _)| !is_from_keyboard(number));
        self.next().await
    }

    /// The number of the next one to arrive.
    pub async fn next(&mut self) -> u8 {
        select_all(self.0.iter_mut().map(|(number, signal)| signal.recv().map(|_| *number).boxed()))
            .await
            .0
    }
}

fn is_from_keyboard(number: u8) -> bool {
    [SignalKind::interrupt(), SignalKind::quit()].contains(&SignalKind::from_raw(number.into()))
}
