//! The command line: parse, dispatch, and print any error in one place.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{CommandFactory, Parser, Subcommand};
use sdp_engine::WrongUsage;
use sdp_formats::advice;
use sdp_settings::ConfigError;
use tracing::Level;

use crate::host::block_on;
use crate::input::file::FileInput;
use crate::{admin, check, config, demo, logging, queue_folder, service};

const GLOBAL_OPTIONS: &str = "Global options";
const MAN_PAGE_COLUMNS: usize = 72;

#[derive(Parser)]
#[command(
    version,
    about = "Queue SevOne Data Publisher's metrics on disk, and deliver them in batches",
    after_help = "\
A point is one metric value. A publisher is one entry of output.publishers in the configuration: a \
queue on disk and its destination, such as a Kafka topic.

Examples:
  sdp-forwarder demo
  sdp-forwarder check --connect
  sdp-forwarder admin status

Exit codes: 0 success, 1 failure, 2 wrong usage or configuration."
)]
struct Cli {
    /// The configuration file
    #[arg(
        long,
        global = true,
        help_heading = GLOBAL_OPTIONS,
        value_name = "FILE",
        default_value = config::DEFAULT_FILE
    )]
    config: PathBuf,
    /// Use this queue folder, such as a backup, instead of the configured one (only for `admin` and
    /// `run --drain`)
    #[arg(long, global = true, help_heading = GLOBAL_OPTIONS, value_name = "DIR")]
    queue_dir: Option<PathBuf>,
    /// How much to log: error, warn, info or debug
    #[arg(
        long,
        global = true,
        help_heading = GLOBAL_OPTIONS,
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: Level,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service: accept points, queue them on disk and deliver them
    ///
    /// SIGTERM or SIGINT stops the service. Undelivered points stay on disk, and are delivered
    /// after the next start. `admin reload` or SIGHUP reloads the configuration.
    #[command(after_long_help = "Examples:
  sdp-forwarder run --config config.yml
  sdp-forwarder run --config config.yml --input points.ndjson
  sdp-forwarder run --drain --queue-dir /mnt/usb/backup")]
    Run {
        /// Deliver the points in these files (- for standard input), then exit. No port is opened
        #[arg(long, value_name = "FILE", num_args = 1..)]
        input: Vec<PathBuf>,
        /// Read the input files as whole records, as `admin export --records` writes them
        #[arg(long, requires = "input")]
        records: bool,
        /// Deliver the points that are already queued, then exit. No new points are accepted.
        /// Exits 1 if anything is left undelivered
        #[arg(long, conflicts_with = "input")]
        drain: bool,
        /// With --drain, give up after this many milliseconds [default: no limit]
        #[arg(long, value_name = "N", requires = "drain")]
        timeout_ms: Option<u64>,
    },
    /// Validate the configuration, and print the settings with their defaults
    ///
    /// Run this before you start or reload the service. Secrets are hidden, and no point is sent.
    /// Exits 2 if the configuration is invalid, and 1 if a test of --connect fails.
    #[command(after_long_help = "Example:
  sudo sdp-forwarder check --connect")]
    Check {
        /// Also test the queue folder, ports, certificates, destinations and sources, as the
        /// service's user
        #[arg(long)]
        connect: bool,
    },
    /// Show the forwarder surviving an outage of a built-in Kafka broker
    ///
    /// The demo sends made-up points, stops the broker, starts it again, and checks that every
    /// point arrived. It needs no configuration, and leaves no files behind.
    Demo,
    /// Inspect and manage the service and its queues
    ///
    /// Run these commands as root or as the service's user. Most of them also work while the
    /// service is stopped. Start with `admin status`, which lists the publishers' names.
    #[command(subcommand)]
    Admin(admin::Command),
    /// Print the man page
    #[command(hide = true)]
    Man,
    /// Print a shell's completions
    #[command(hide = true)]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn takes_a_queue_dir(&self) -> bool {
        match self {
            Self::Run { drain, .. } => *drain,
            Self::Admin(command) => !matches!(command, admin::Command::Parity(_)),
            _ => false,
        }
    }
}

pub fn main() -> ! {
    let code = exit_code(dispatch(Cli::parse()));
    let _ = io::stdout().flush();
    logging::flush();
    // The clients' threads cannot all be awaited. The exit handlers of OpenSSL and Kerberos would
    // free what those threads still use, and turn a clean stop into a crash.
    // SAFETY: `_exit` runs nothing more in this process.
    unsafe { libc::_exit(code) }
}

fn exit_code(outcome: anyhow::Result<()>) -> i32 {
    let Err(error) = outcome else {
        return 0;
    };
    if error.is::<admin::Unhealthy>() {
        return 1;
    }
    // Whoever reads the results has seen enough.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return 0;
    }
    let message = advice::aimed(&format!("{error:#}"));
    if logging::is_json() {
        tracing::error!("{message}");
    } else {
        let _ = logging::Stderr.write_all(format!("error: {message}\n").as_bytes());
    }
    if error.is::<ConfigError>() || error.is::<WrongUsage>() {
        2
    } else {
        1
    }
}

fn dispatch(cli: Cli) -> anyhow::Result<()> {
    logging::init(match cli.command {
        // It narrates by itself.
        Command::Demo => Level::ERROR,
        _ => cli.log_level,
    });
    ensure!(
        cli.queue_dir.is_none() || cli.command.takes_a_queue_dir(),
        WrongUsage(
            "--queue-dir works only with `run --drain` and the `admin` commands other than \
             `parity`; to run the service on that folder, set forwarder.queue.dir"
                .into()
        )
    );
    let queue_dir = cli.queue_dir.map(std::path::absolute).transpose();
    let queue_dir = queue_dir.context("--queue-dir")?;
    if let Some(dir) = &queue_dir {
        advice::aim_at(&dir.to_string_lossy());
    }
    match cli.command {
        Command::Run {
            drain: true,
            timeout_ms,
            ..
        } => drain(&cli.config, queue_dir, timeout_ms),
        Command::Run { input, records, .. } => {
            let inherited = service::Inherited::take();
            logging::detach();
            let config = config::load_to_start(&cli.config)?;
            block_on(service::run(
                config,
                &cli.config,
                (!input.is_empty()).then_some(FileInput {
                    paths: &input,
                    has_records: records,
                }),
                inherited,
            ))
        }
        Command::Check { connect } => check::run(&cli.config, connect),
        Command::Demo => block_on(demo::run()),
        Command::Admin(admin::Command::Parity(arguments)) => {
            admin::parity::run(&cli.config, &arguments)
        }
        Command::Admin(command) => admin::run(&cli.config, queue_dir.as_deref(), command),
        Command::Man => Ok(print_man_page()?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sdp-forwarder", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

fn drain(file: &Path, queue_dir: Option<PathBuf>, timeout_ms: Option<u64>) -> anyhow::Result<()> {
    let environment = check::Environment::of_service_with(file);
    let mut config = config::load_with(file, &|name| environment.get(name))?;
    let configured = queue_dir.map(|copy| std::mem::replace(&mut config.queue_dir, copy));
    queue_folder::ensure_whole(&config.queue_dir, configured.is_some())?;
    queue_folder::become_owner(&config.queue_dir, configured.as_deref())?;
    config.origin.files.stop_watching_unreadable();
    logging::detach();
    block_on(service::drain(
        config,
        timeout_ms.map(Duration::from_millis),
    ))
}

/// One page for all the commands.
fn print_man_page() -> io::Result<()> {
    fn describe(command: &clap::Command, out: &mut dyn Write) -> io::Result<()> {
        for sub in command.get_subcommands().filter(|sub| !sub.is_hide_set()) {
            if sub.has_subcommands() {
                describe(sub, out)?;
                continue;
            }
            let name = sub.get_bin_name().unwrap_or_default();
            let own_options =
                sub.clone()
                    .mut_args(|arg| match arg.is_global_set() || arg.get_id() == "help" {
                        true => arg.hide(true),
                        false => arg,
                    });
            let help = own_options
                .term_width(MAN_PAGE_COLUMNS)
                .render_long_help()
                .to_string();
            writeln!(out, ".SS {name}\n.nf\n{}.fi", help.replace('-', "\\-"))?;
        }
        Ok(())
    }
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let (page, out) = (
        clap_mangen::Man::new(command.clone()),
        &mut io::stdout().lock(),
    );
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    writeln!(out, ".SH COMMANDS")?;
    describe(&command, out)?;
    page.render_extra_section(out)?;
    writeln!(
        out,
        ".SH SEE ALSO\nThe manual, in /usr/share/doc/sdp\\-forwarder."
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn examples(command: &clap::Command) -> Vec<String> {
        let help = command.get_after_long_help().or(command.get_after_help());
        let help = help.map(ToString::to_string).unwrap_or_default();
        let lines = help.lines().map(str::trim_start);
        let own = lines.filter(|line| line.contains("sdp-forwarder "));
        let below = command.get_subcommands().flat_map(examples);
        own.map(String::from).chain(below).collect()
    }

    #[test]
    fn every_example_in_the_help_is_a_valid_command_that_fits_the_man_page() {
        let examples = examples(&Cli::command());
        assert!(examples.iter().any(|it| it.contains("admin replay")));
        for example in examples {
            let words = example.trim_start_matches("sudo ").split(' ');
            let parsed = Cli::try_parse_from(words.take_while(|word| *word != ">"));
            assert_eq!(parsed.err().map(|it| it.to_string()), None, "{example}");
            assert!("  ".len() + example.len() <= MAN_PAGE_COLUMNS, "{example}");
        }
    }
}
