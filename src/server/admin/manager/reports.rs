//! The manager's reports on the whole server.

use super::Outcome;
use super::apps::host_of;
use crate::api::Fields;
use crate::deploy::AppState;
use crate::server::state::ServerState;

pub(super) fn list(server: &ServerState, query: &Fields) -> Outcome {
    let host = host_of(query);
    let shown_host = host.as_deref().unwrap_or("localhost");
    let mut lines = vec![format!("Listed applications for virtual host [{shown_host}]")];
    // A colon would start another field.
    let field = |text: &str| text.replace(':', "%3A");
    for app in server.deployer.snapshot().apps.clone().into_iter().filter(|app| app.host == host) {
        let state = if app.state == AppState::Running { "running" } else { "stopped" };
        // Deploy scripts start with `list`, and must work while the session store is down.
        let sessions = server.sessions.count(&app.name.to_string()).unwrap_or(0);
        lines.push(format!("{}:{state}:{sessions}:{}", field(&app.path), field(app.name.base())));
    }
    Ok(lines)
}

/// Clients require every one of these keys, and choose commands by the first version number.
pub(super) fn server_info() -> Vec<String> {
    let system = rustix::system::uname();
    let version = env!("CARGO_PKG_VERSION");
    vec![
        "Server info".into(),
        format!("Tomcat Version: [Manager API 11.0.0 on Quaycat/{version}]"),
        format!("OS Name: [{}]", system.sysname().to_string_lossy()),
        format!("OS Version: [{}]", system.release().to_string_lossy()),
        format!("OS Architecture: [{}]", system.machine().to_string_lossy()),
        "JVM Version: [none]".into(),
        "JVM Vendor: [none]".into(),
    ]
}

pub(super) fn thread_dump(server: &ServerState) -> Vec<String> {
    let mut lines = vec!["Thread dump".into()];
    for (name, executor) in server.executors() {
        lines.push(format!("executor {name} ({}): {}", executor.stats.kind, executor.stats));
        lines.extend(executor.running.iter().map(|running| format!("  {running}")));
    }
    lines
}
