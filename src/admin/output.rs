//! Where a command's results, warnings and progress go.

use std::io::{self, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sdp_engine::Observer;

/// Its warnings are for standard error.
pub(super) trait Output: Observer {
    /// For standard output.
    fn result(&mut self, bytes: &[u8]) -> io::Result<()>;

    fn line(&mut self, text: &str) -> io::Result<()> {
        self.result(format!("{text}\n").as_bytes())
    }
}

pub(super) struct Terminal {
    /// Draws only if standard error is a terminal.
    bar: Option<ProgressBar>,
}

impl Terminal {
    pub fn new() -> Self {
        Self { bar: None }
    }
}

impl Output for Terminal {
    fn result(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.bar.take_if(|_| io::stdout().is_terminal());
        io::stdout().write_all(bytes)
    }
}

impl Observer for Terminal {
    fn warning(&mut self, text: &str) -> io::Result<()> {
        self.bar = None;
        writeln!(io::stderr(), "warning: {text}")
    }

    fn progress(&mut self, points_done: u64, points: u64) -> io::Result<()> {
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template(
                "{wide_bar} {human_pos} of {human_len} points, {eta} left",
            );
            ProgressBar::new(points)
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
                .with_finish(ProgressFinish::AndClear)
        });
        bar.set_length(points);
        bar.set_position(points_done);
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Captured(pub Vec<u8>);

impl Output for Captured {
    fn result(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }
}

impl Observer for Captured {
    fn warning(&mut self, text: &str) -> io::Result<()> {
        Terminal::new().warning(text)
    }

    fn progress(&mut self, _: u64, _: u64) -> io::Result<()> {
        Ok(())
    }
}
