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

#[derive(Parser)]
#[command(
    version,
    about = "Queues SDP's points on disk, and delivers them in batches",
    after_help = "Exit codes: 0 success, 1 failure, 2 wrong usage or configuration."
)]
struct Cli {
    /// The configuration file
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        default_value = config::DEFAULT_FILE
    )]
    config: PathBuf,
    /// For `admin` and `run --drain`: a queue folder in place of the configuration's, such as a backup
    #[arg(long, global = true, value_name = "DIR")]
    queue_dir: Option<PathBuf>,
    /// error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    ///
    /// SIGTERM or SIGINT stops it; what the broker did not take stays on disk. `admin reload`
    /// or SIGHUP reloads the configuration.
    Run {
        /// Deliver these files in turn (- for standard input) and exit, opening no listener
        #[arg(long, value_name = "FILE", num_args = 1..)]
        input: Vec<PathBuf>,
        /// The files were written by `admin export --records`
        #[arg(long, requires = "input")]
        records: bool,
        /// Deliver what the queue folder holds and exit, opening no listener and no source; exit 1
        /// if anything stays behind
        #[arg(long, conflicts_with = "input")]
        drain: bool,
        /// Give up the drain after this long [default: wait for ever for a destination]
        #[arg(long, value_name = "N", requires = "drain")]
        timeout_ms: Option<u64>,
    },
    /// Validate the configuration and print what it resolves to
    Check {
        /// Also try, as the service's user, the queue folder, ports, certificates and brokers
        #[arg(long)]
        connect: bool,
    },
    /// Take the real engine through an outage of an embedded Kafka
    Demo,
    /// Inspect and mend the queues, whether the service runs or not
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
            "--queue-dir is for `run --drain` and for `admin` on the queues; to run the service \
             on that folder, set forwarder.queue.dir"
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
            let help = own_options.term_width(72).render_long_help().to_string();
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
