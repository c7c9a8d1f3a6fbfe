//! Opening a socket to the namespace, and AMQP on it.

use std::fmt::{Debug, Display};
use std::time::SystemTime;

use fe2o3_amqp::Connection;
use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp_ws::WebSocketStream;
use tokio::io::{AsyncRead, AsyncWrite};

use super::hub::Hub;
use super::route::{Route, Transport};

const WEBSOCKET_PATH: &str = "/$servicebus/websocket";
const HTTPS_PORT: u16 = 443;
const MAX_FRAME_BYTES: u32 = 65_536;
/// The service's own. Each partition in use takes one.
const MAX_CHANNEL: u16 = 4999;
const IDLE_TIMEOUT_MS: u32 = 60_000;

pub async fn open(hub: &Hub) -> Result<ConnectionHandle<()>, String> {
    let Route {
        endpoint,
        transport,
        ..
    } = &hub.access.route;
    let failed = |cause: &dyn Display| hub.access.explain("cannot connect", cause);
    let stream = hub.dialer.dial(endpoint).await;
    let stream = stream.map_err(|cause| failed(&cause))?;
    if *transport == Transport::Amqp {
        return open_amqp(hub, stream).await;
    }
    // A gateway picks its backend by the Host header, where browsers leave the usual port out.
    let host = endpoint.to_string();
    let host = host.trim_end_matches(&format!(":{HTTPS_PORT}"));
    let url = format!("wss://{host}{WEBSOCKET_PATH}");
    let what = format!("the request to {endpoint} for a WebSocket");
    let upgrade = WebSocketStream::connect_with_stream(url, stream);
    let upgraded = hub.within(what, upgrade).await?.map_err(|error| {
        failed(&format!(
            "{endpoint} did not open a WebSocket ({error}); check its port, and that any proxy or \
             firewall that inspects HTTPS allows WebSockets"
        ))
    })?;
    open_amqp(hub, upgraded).await
}

async fn open_amqp(
    hub: &Hub,
    stream: impl AsyncRead + AsyncWrite + Debug + Send + Unpin + 'static,
) -> Result<ConnectionHandle<()>, String> {
    let opening = Connection::builder()
        .container_id(unique_name())
        .hostname(hub.access.namespace.as_str())
        .sasl_profile(SaslProfile::Anonymous)
        .max_frame_size(MAX_FRAME_BYTES)
        .channel_max(MAX_CHANNEL)
        .idle_time_out(IDLE_TIMEOUT_MS)
        .open_with_stream(stream);
    let opened = hub.within("the AMQP handshake", opening).await?;
    opened.map_err(|error| hub.access.explain("cannot connect", &error))
}

pub fn unique_name() -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    format!("sdp-forwarder-{:x}", now.as_nanos())
}
