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
    /// The last piece of output ended with a byte that may begin a control character.
    holds_lead_byte: bool,
}

impl Terminal {
    pub fn new() -> Self {
        Self {
            bar: None,
            holds_lead_byte: false,
        }
    }

    /// JSON lets a string hold DEL and the C1 controls as they are, and a terminal obeys them.
    /// Their escapes mean the same to a program that reads the text.
    fn escape_controls(&mut self, bytes: &[u8]) -> Vec<u8> {
        const LEAD: u8 = 0xc2;
        let mut out = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            let follows_lead = std::mem::replace(&mut self.holds_lead_byte, byte == LEAD);
            match byte {
                0x80..=0x9f if follows_lead => out.extend(format!("\\u{byte:04x}").bytes()),
                0x7f => out.extend(b"\\u007f"),
                _ => {
                    out.extend(follows_lead.then_some(LEAD));
                    out.extend((byte != LEAD).then_some(byte));
                }
            }
        }
        out
    }
}

impl Output for Terminal {
    fn result(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !io::stdout().is_terminal() {
            return io::stdout().write_all(bytes);
        }
        self.bar = None;
        io::stdout().write_all(&self.escape_controls(bytes))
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
