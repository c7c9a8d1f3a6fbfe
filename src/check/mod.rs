//! `check`: what the configuration resolves to, and whether the service would work with it.

mod account;
mod connections;
mod describe;
mod environment;
mod finding;
mod machine;
mod open_files;
mod queues;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use sdp_engine::Layout;

use self::account::Account;
pub use self::environment::Environment;
use self::finding::Finding;
use crate::config;
use crate::config::Config;
use crate::host::block_on;
use crate::input::access::Access;
use crate::input::capacity;
use crate::logging::printable;

pub fn run(file: &Path, connect: bool) -> anyhow::Result<()> {
    // Only root may read it, so it comes before the change of user.
    let environment = Environment::of_service_with(file);
    if !connect {
        let (mut config, layout) = load(file, &environment)?;
        let warnings = block_on(async { Ok(local_warnings(&config).await) })?;
        config.notices.extend(warnings);
        return print(&describe::config(&config, &layout));
    }
    let account = Account::assume(file)?;
    let (config, layout) = load(file, &environment).map_err(|error| match &account.assumed {
        Some(name) => error.context(format!("as the service's user, {name}")),
        None => error,
    })?;
    print(&describe::config(&config, &layout))?;

    let mut findings = vec![account.finding()];
    findings.extend(machine::check(&config, &layout, &account));
    let here = report("This machine", &findings)?;
    let findings = block_on(async { Ok(connections::check(&config).await) })?;
    let there = report("Connections", &findings)?;
    let verdicts = [
        ("failed on this machine", here),
        ("could not connect", there),
    ];
    let failures = (verdicts.iter().filter(|(_, names)| !names.is_empty()))
        .map(|(verdict, names)| format!("{verdict}: {}", names.join(", ")));
    let failures: Vec<String> = failures.collect();
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

/// With `--connect` they come among the connections' findings.
async fn local_warnings(config: &Config) -> Vec<String> {
    let mut all = Vec::new();
    for publisher in &config.publishers {
        let topic = publisher.topic.as_deref().unwrap_or_default();
        let own = publisher.destination.local_warnings(topic).await;
        all.extend(
            own.iter()
                .map(|it| printable(&format!("{}: {it}", publisher.name))),
        );
    }
    all
}

fn load(file: &Path, environment: &Environment) -> anyhow::Result<(Config, Layout)> {
    let mut config = config::load_with(file, &|name| environment.get(name))?;
    config.notices.extend(environment.warnings());
    let (memory, open_files) = (
        capacity::memory_of(&config),
        open_files::limit_of_service_with(file),
    );
    (config.notices).extend(capacity::warnings(&config, memory, open_files));
    Access::new(&config)?;
    let layout = queues::plan(&mut config, file);
    Ok((config.accepted()?, layout))
}

/// Returns the names of those that failed.
fn report(heading: &str, findings: &[Finding]) -> anyhow::Result<Vec<String>> {
    let (mut text, mut failed) = (format!("\n{heading}\n"), Vec::new());
    for finding in findings {
        let subject = printable(&finding.subject);
        match &finding.outcome {
            Ok(warnings) => {
                text += &format!("  ok      {subject}\n");
                for warning in warnings {
                    text += &format!("  warning {subject}: {}\n", printable(warning));
                }
            }
            Err(cause) => {
                text += &format!("  FAILED  {subject}: {}\n", printable(cause));
                failed.push(printable(&finding.name));
            }
        }
    }
    failed.dedup();
    print(&text).map(|()| failed)
}

/// A reader that left early changes nothing, not even the verdict on the connections.
fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
